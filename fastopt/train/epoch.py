"""One epoch of training, in compiled calls of a few hundredths of a second."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fastopt.data._order import Order
from fastopt.data.loader import Cursor
from fastopt.models._engine import Engine
from fastopt.models.weighting import Weighting
from fastopt.train._stepper import Stepper
from fastopt.train.divergence import examine, first_ceiling
from fastopt.train.run import Run, positions_in

_MOST_STEPS = 8192


class Pause(NamedTuple):
    """Between two calls."""

    rows: int  # of the epoch, done by all ranks
    can_be_saved: bool
    is_interrupted: bool


@contextmanager
def opened(run: Run, weighting: Weighting) -> Iterator[tuple[Cursor, Order, Engine]]:
    loader, data = run.loader, run.loader.dataset
    cursor, order = loader.begin_epoch()
    reading = data.reading(len(data), None if loader.shuffle else 0)
    engine = run.network.engine(data, order, weighting, min(loader.batch_size, loader.rows))
    with engine, run.optimizer.lock, reading:
        yield cursor, order, engine


class Steps:
    """This rank's steps through an epoch. `parts` and `touches` are the `Stepper`'s."""

    def __init__(
        self,
        run: Run,
        weighting: Weighting,
        epoch: tuple[Cursor, Order, Engine],
        parts: int,
        touches: Sequence[np.ndarray],
    ) -> None:
        network, optimizer, loader = run.network, run.optimizer, run.loader
        self._run, self._weighting, (self._cursor, self._order, engine) = run, weighting, epoch
        grads = engine.workspace.grads
        table = optimizer.worklist(
            [[grads[at] for at in g] for g in positions_in(network, optimizer)]
        )
        if optimizer.clip:
            optimizer.clip.attach(table)
        place, unit = (self.batch, optimizer.steps), network.unit_weight(weighting)
        self.stepper = Stepper(
            engine, table, loader.own_rows, loader.batch_size, *place, unit, parts, list(touches)
        )
        self.stepper.loss_sum = run.progress.loss_sum
        self._count = 256 if run.progress.ceiling else 1
        self._began = time.perf_counter() - run.progress.seconds

    @property
    def batch(self) -> int:
        return self._cursor.batch

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def advance(self, until: int) -> np.ndarray:
        """One call, which stops at this batch at the latest. Returns the loss of each step."""
        run, stepper, progress = self._run, self.stepper, self._run.progress
        rows, size = run.loader.own_rows, run.loader.batch_size
        rates = run.next_rates(min(self._count, until - self.batch))
        losses, stepper.ceiling = np.zeros(len(rates)), progress.ceiling or math.inf
        has_rows = self.batch * size < rows  # a rank may have a row fewer than the first
        steps = stepper.advance(rates, losses) if has_rows else len(rates)
        run.loader.dataset.check_files()
        run.took(rates[:steps])
        run.optimizer.steps += steps
        self._cursor.batch += steps
        # Ask a schedule for little more than the next call will use.
        self._count = min(4 * steps + 16, _MOST_STEPS)
        if steps and not progress.ceiling:
            progress.ceiling = first_ceiling(float(losses[0]))
        if stepper.refused and has_rows:
            positions = range(self.batch * size, min((self.batch + 1) * size, rows))
            symptoms = stepper.refused_loss, stepper.gradient_finite, rates[steps].max()
            progress.ceiling = examine(run, self._order, self._weighting, positions, *symptoms)
        progress.trained = self.batch == len(run.loader)
        return losses[:steps]


@contextmanager
def stepping(
    run: Run, weighting: Weighting, parts: int = 1, touches: Sequence[np.ndarray] = ()
) -> Iterator[Steps]:
    with opened(run, weighting) as epoch:
        yield Steps(run, weighting, epoch, parts, touches)


class OwnSteps:
    """One process. ranks/ has the two other ways through an epoch."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def epoch(self, weighting: Weighting, pressed: list[bool], saves: bool) -> Iterator[Pause]:
        """`pressed` fills on Ctrl-C, and `saves` says whether there is a checkpoint."""
        run, batches = self._run, len(self._run.loader)
        with stepping(run, weighting) as steps:
            while steps.batch < batches:
                run.record(steps.advance(batches))
                run.progress.loss_sum, run.progress.seconds = steps.stepper.loss_sum, steps.seconds
                yield Pause(steps.stepper.rows_done, True, bool(pressed))
