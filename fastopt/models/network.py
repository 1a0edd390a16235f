"""An architecture with its parameters and scalings: what the trainer and `MLP` both work on."""

from collections import defaultdict
from typing import Any

import numpy as np

from fastopt.data._order import Order
from fastopt.data.dataset import Dataset
from fastopt.models._engine import Engine
from fastopt.models.architecture import Architecture
from fastopt.models.feed import Needs, most_entries
from fastopt.models.knots import fill_knots
from fastopt.models.layer import Layer
from fastopt.models.parameters import allocate_like
from fastopt.models.standardize import Scaling
from fastopt.models.weighting import Weighting
from fastopt.models.workspace import MOST_PIECE_ROWS, Bound, Workspace
from fastopt.runtime._pool import get_num_threads

_UNSCALED, _NO_NEEDS = (None, None), Needs()


def _inverted(scaling: Scaling, width: int) -> tuple[np.ndarray, np.ndarray]:
    center, spread = np.array(scaling, np.float64).reshape(2, width)
    return center, 1 / spread


class Network:
    """Its parameters start as zeros. `by_role` has them by their names within their layers."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.loss, self.dtype = architecture.loss, architecture.dtype
        self.inputs, *_, self.outputs = architecture.sizes
        self.task = self.loss.kind
        self.targets = self.task.targets(self.outputs)
        self.scaling: Scaling | None = None
        # The layers then learn (y − center)/spread. Predictions and losses keep y's own units.
        self.target_scaling: Scaling | None = None
        self.knots: np.ndarray | None = None  # of numeric embeddings, in the units of the data
        self.encoding: dict[str, Any] | None = None  # of the table that it was trained on
        # Of a model from `fit_table`: how it makes its inputs, the "bounds" of its predictions, and
        # its scores. `helpers` holds what tables/ builds from that and the encoding, for reuse.
        self.recipe: dict[str, Any] | None = None
        self.helpers: dict[str, Any] = {}
        self._idle: list[Engine] = []
        members = list(map(architecture.layers, range(architecture.members)))
        shapes = [
            shape for layers in members for each in layers for shape in each.shapes().values()
        ]
        self.block, self.params = allocate_like(shapes, self.dtype)
        self.members = self._bind(members)
        self.by_role: dict[str, list[np.ndarray]] = defaultdict(list)
        for _, params in (bound for layers in self.members for bound in layers):
            for role, param in params.items():
                self.by_role[role].append(param)

    def _bind(self, members: list[list[Layer]]) -> list[list[Bound]]:
        arrays, bound = iter(self.params), [list[Bound]() for _ in members]
        for layers, own in zip(members, bound, strict=True):
            for layer in layers:
                params = {name: next(arrays) for name in layer.shapes()}
                own.append(Bound(layer, own[-1].params if layer.shares_params else params))
        return bound

    def initialise(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        for layer, params in (bound for layers in self.members for bound in layers):
            layer.initialise(params, random)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.block).all())

    @property
    def loss_unit(self) -> float:
        """The loss in the target's own units, over the loss that the layers are trained on."""
        return float(self.target_scaling.spread[0]) ** 2 if self.target_scaling else 1.0

    def absorb_target_scaling(self) -> None:
        """Make the last layer itself predict in the target's units."""
        if self.target_scaling:
            (center, spread), self.target_scaling = self.target_scaling, None
            for last in (layers[-1].params for layers in self.members):
                last["weights"] *= spread
                last["biases"][...] = last["biases"] * spread + center

    def unit_weight(self, weighting: Weighting) -> float:
        """What an average row adds to the divisor of the mean loss. Each member has its own."""
        return weighting.mean * self.targets * len(self.members)

    def skips_zeros(self, data: Dataset) -> bool:
        return data.is_sparse and self.scaling is None and self.architecture.can_skip_zeros

    def moved_by_rows(self, data: Dataset) -> list[np.ndarray]:
        """The parameters whose gradients are `Rows`."""
        first = [
            next(params["weights"] for _, params in layers if "weights" in params)
            for layers in (self.members if self.skips_zeros(data) else ())
        ]
        return [*self.by_role.get("embeddings", ()), *first]

    def engine(
        self, data: Dataset, order: Order, weighting: Weighting | None, batch_rows: int = 0
    ) -> Engine:
        """An engine on `data`, to use in a `with` block. Each thread gets its own.

        It can sum the gradient of up to `batch_rows` rows.
        """
        made, threads, needs = self.architecture, get_num_threads(), _NO_NEEDS
        if made.numeric_embeddings and self.knots is None:
            raise ValueError(
                "numeric embeddings need knots from data: first call fit, or model.standardize"
            )
        if self.skips_zeros(data):
            needs = Needs(batch_rows, most_entries(data, batch_rows or threads * MOST_PIECE_ROWS))
        elif made.embeddings:
            needs = Needs(batch_rows)
        try:
            engine = self._idle.pop()
        except IndexError:
            engine = None
        if engine is None or not engine.workspace.serves(threads, needs):
            members = self.members
            if needs.entries is not None:
                members = self._bind([made.layers(at, True) for at in range(made.members)])
            engine = Engine(Workspace(made, members, self.params, threads, needs))
        if self.knots is not None:
            fill_knots(engine.workspace.knots, self.knots, self.scaling)
        x = _UNSCALED if self.scaling is None else _inverted(self.scaling, self.inputs)
        y = _inverted(self.target_scaling, self.targets) if self.target_scaling else _UNSCALED
        engine.bind(data.sources, order, x, y, weighting and weighting.classes, self._idle)
        return engine
