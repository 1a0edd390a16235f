"""The state of one call of `fit`: what a checkpoint stores and what an error rolls back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastopt.data.loader import Loader
from fastopt.models.network import Network
from fastopt.optim.optimizer import Optimizer
from fastopt.support.team import ALONE, Team
from fastopt.train.history import History
from fastopt.train.rates import RateLog

LARGE_BYTES = 1 << 25


def positions_in(network: Network, optimizer: Optimizer) -> list[list[int]]:
    """For each group, where its parameters stand in `model.params`. Others stay frozen."""
    index = {id(param): at for at, param in enumerate(network.params)}
    if not all(id(param) in index for param in optimizer.params):
        raise ValueError(
            "the optimizer must be made from this model's params, which are on the CPU"
        )
    return [[index[id(param)] for param in group.params] for group in optimizer.groups]


@dataclass
class Progress:
    """The unfinished epoch, and what early stopping and the divergence test remember."""

    loss_sum: float = 0.0
    rows_before: int = 0  # of this epoch, which the loader had yielded before the run began
    seconds: float = 0.0
    lr: float | None = None
    trained: bool = False  # every batch is done, but the epoch is not yet in the history
    best: dict[str, Any] | None = None
    last: dict[str, Any] | None = None  # the weights that `best` has displaced from the model
    initial: dict[str, Any] = field(default_factory=dict)
    ceiling: float = 0.0


class Run:
    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        loader: Loader,
        team: Team = ALONE,
        sync_every: int | None = None,
    ) -> None:
        self.network, self.optimizer, self.loader = network, optimizer, loader
        self.team, self.sync_every = team, sync_every if team.size > 1 else None
        self.history, self.progress = History(), Progress(rows_before=loader.settle() * team.size)
        # Of an epoch, over all ranks.
        self.rows = loader.rows * team.size if loader.drop_last else len(loader.dataset)
        self.rate_log: RateLog | None = None
        by_rows = network.architecture.embeddings or network.skips_zeros(loader.dataset)
        # Such a model and its state are never copied or searched: steps touch little of them.
        self.has_large_tables = bool(by_rows) and network.block.nbytes > LARGE_BYTES

    def next_rates(self, count: int) -> np.ndarray:
        if self.rate_log:
            self.rate_log.notice()
        rates = self.optimizer.rates(count)
        if self.progress.lr is None:
            self.progress.lr = float(rates[0, 0])
        return rates

    def took(self, rates: np.ndarray) -> None:
        if self.rate_log:
            self.rate_log.add(rates)

    def record(self, losses: np.ndarray) -> None:
        """Of some steps, as the layers know them."""
        network = self.network
        self.history.add_steps(losses * network.loss_unit if network.target_scaling else losses)

    def undoer(self) -> Callable[[], None]:
        """A function that puts the model, the optimizer and the loader back as they are now."""
        network, place = self.network, self.loader.state_dict()
        learnt = network.block.copy(), network.scaling, network.knots
        undo_optimizer = self.optimizer.undoer()

        def undo() -> None:
            self.loader.load_state_dict(place)
            undo_optimizer()
            network.block[...], network.scaling, network.knots = learnt

        return undo
