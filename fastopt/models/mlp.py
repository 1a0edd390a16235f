"""`MLP`: a linear model or a multi-layer perceptron."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from fastopt.data._order import Order
from fastopt.data.dataset import Dataset
from fastopt.models._engine import Engine
from fastopt.models.errors import find_bad_row
from fastopt.models.metrics import Metrics, decide
from fastopt.models.parameters import Parameters
from fastopt.models.plan import ACTIVATIONS, LOSSES
from fastopt.models.standardize import Scaling, scaling_of
from fastopt.models.weighting import Weighting, weigh
from fastopt.models.workspace import Workspace, allocate_like
from fastopt.runtime._pool import get_num_threads
from fastopt.support import owners, storage
from fastopt.support.fixed import Fixed
from fastopt.support.ranges import whole
from fastopt.support.services import service

_CHUNK_VALUES = 1 << 18


def _is_table(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and isinstance(given[0], str | os.PathLike)
    if isinstance(given, str | os.PathLike):
        return not os.fspath(given).endswith(".npy")
    return hasattr(given, "columns")


def params_in(state: dict[str, Any]) -> list[np.ndarray]:
    """A stored model's arrays, ordered like `MLP.params`."""
    layers = zip(state["weights"], state["biases"], strict=True)
    return [array for layer in layers for array in layer]


def _inverted(scaling: Scaling | None, width: int) -> tuple[Any, Any]:
    if scaling is None:
        return None, None
    center, spread = np.array(scaling, np.float64).reshape(2, width)
    return center, 1 / spread


def _choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    return str(value)


class MLP:
    """`sizes` runs from inputs to outputs; two sizes make a linear model.

    Losses are means over rows and outputs, as in torch. "logistic" takes a label in [0, 1] for
    each output, "softmax" one integer class, and "squared" a number for each output.
    """

    sizes = Fixed[tuple[int, ...]]()
    loss = Fixed[str]()
    activation = Fixed[str]()
    dtype = Fixed[np.dtype]()

    def __init__(
        self,
        sizes: Sequence[int],
        loss: str = "logistic",
        activation: str = "relu",
        dtype: Any = "float32",
        seed: int = 0,
    ) -> None:
        self._allocate(sizes, loss, activation, dtype)
        random = np.random.default_rng(whole("seed", seed, 0))
        for weights in self._params[::2]:
            # He's variance before a ReLU, Glorot's elsewhere.
            rectified = activation == "relu" and weights is not self._params[-2]
            fan = len(weights) if rectified else sum(weights.shape)
            weights[...] = random.normal(0, math.sqrt(2 / fan), weights.shape)

    @classmethod
    def blank(cls, sizes: Sequence[int], loss: str, activation: str, dtype: Any) -> "MLP":
        """With all weights zero, for a caller that has its own."""
        model = cls.__new__(cls)
        model._allocate(sizes, loss, activation, dtype)
        return model

    def _allocate(self, sizes: Sequence[int], loss: str, activation: str, dtype: Any) -> None:
        self.sizes = tuple(whole("each size", size, 1) for size in sizes)
        self.loss = _choice("loss", loss, LOSSES)
        self.activation = _choice("activation", activation, ACTIVATIONS)
        self.dtype = np.dtype(_choice("dtype", np.dtype(dtype).name, ("float32", "float64")))
        if len(self.sizes) < 2:
            raise ValueError(f"sizes must list inputs and outputs at least, got {list(self.sizes)}")
        if loss == "softmax" and self.sizes[-1] < 2:
            raise ValueError('softmax needs two outputs or more; with one, use loss="logistic"')
        self.scaling: Scaling | None = None
        # The layers then learn (y − center)/spread. Predictions and losses keep y's own units.
        self.target_scaling: Scaling | None = None
        self.encoding: dict[str, Any] | None = None  # of the table that it was trained on
        self._idle: list[Engine] = []
        shapes = [shape for pair in pairwise(self.sizes) for shape in (pair, pair[1:])]
        block, self._params = allocate_like(shapes, self.dtype)
        owners.register(self, block)

    def __repr__(self) -> str:
        options = f"loss={self.loss!r}, activation={self.activation!r}, dtype={self.dtype.name!r}"
        return f"MLP({list(self.sizes)}, {options})"

    @property
    def params(self) -> list[np.ndarray]:
        """[W1, b1, W2, b2, ...], writable in place. W is (inputs, outputs)."""
        return Parameters(self._params)

    @params.setter
    def params(self, values: Sequence[Any]) -> None:
        expected, given = [p.shape for p in self._params], [np.shape(value) for value in values]
        if given != expected:
            raise ValueError(f"expected parameters of shapes {expected}, got {given}")
        self.params[:] = values

    def standardize(self, data: Any) -> None:
        """From now on, centre and scale inputs by the mean and spread that they have in `data`."""
        features = self.dataset(data, labelled=False)
        scaling = scaling_of(features)
        if not np.isfinite(scaling).all():
            self.explain(features, features.order(), range(len(features)))
        self.scaling = scaling

    def loss_and_grad(self, X: Any, y: Any, weights: Any = None) -> tuple[float, list[np.ndarray]]:
        """The mean loss of a batch, and its gradient in new arrays ordered like `params`."""
        data = self.dataset(Dataset(X, y) if weights is None else Dataset(X, y, weights))
        order, weighting = data.order(), weigh(data, self.loss, self.sizes[-1])
        scale = self.loss_unit / (len(data) * self.unit_weight(weighting))
        with self.engine(data, order, weighting) as engine:
            loss_sum, finite = engine.gradient(0, len(data), scale)
            grads = [grad.copy() for grad in engine.workspace.grads]
        data.check_files()
        if not (finite and math.isfinite(loss_sum)):
            self.explain(data, order, range(len(data)))
        return loss_sum * scale, grads

    def evaluate(self, data: Dataset, class_weight: Any = None) -> dict[str, float]:
        """The loss, with accuracy and AUC or with RMSE, as they apply."""
        data = self.dataset(data)
        return self.measure(data, weigh(data, self.loss, self.sizes[-1], class_weight))

    def measure(self, data: Dataset, weighting: Weighting) -> dict[str, float]:
        metrics, total = Metrics(self.loss, self.sizes[-1], len(data)), 0.0
        labels = data.select(*range(1, len(data.sources)))
        for rows, scores, loss_sum in self._scores(data, weighting):
            metrics.add(scores, *labels[rows])
            total += loss_sum
        return {"loss": total / (len(data) * self.unit_weight(weighting))} | metrics.result()

    def predict(self, X: Any, **reading: Any) -> np.ndarray:
        """Labels or values for an array, a .npy path or a dataset: (rows,) for one output.

        A model trained on a converted table also takes table files or a data frame, and then
        returns the table's own labels. `reading` is as for `convert`.
        """
        if self.encoding and _is_table(X):
            predictions = service("over_table")(self, self.predict, X, reading)
            classes = self.encoding["target"]["classes"]
            named = self.loss != "squared" and len(classes) == max(self.sizes[-1], 2)
            return np.array(classes)[predictions] if named else predictions
        data = self.dataset(X, labelled=False, empty=True)
        columns = 1 if self.loss == "softmax" else self.sizes[-1]
        out = np.empty((len(data), columns), self.dtype if self.loss == "squared" else np.int64)
        for rows, scores, _ in self._scores(data):
            out[rows] = decide(scores, self.loss)
        return out[:, 0] if columns == 1 else out

    def predict_proba(self, X: Any, **reading: Any) -> np.ndarray:
        """A column for each class. With several logistic outputs, each one's chance of a 1."""
        if self.loss == "squared":
            raise ValueError("a model with the squared loss has no probabilities: use predict")
        if self.encoding and _is_table(X):
            return service("over_table")(self, self.predict_proba, X, reading)
        data, outputs = self.dataset(X, labelled=False, empty=True), self.sizes[-1]
        out = np.empty((len(data), max(outputs, 2)), self.dtype)
        for rows, probabilities, _ in self._scores(data, probabilities=True):
            out[rows, -outputs:] = probabilities
            if outputs == 1:
                np.subtract(1, probabilities[:, 0], out=out[rows, 0])
        return out

    def _scores(
        self, data: Dataset, weighting: Weighting | None = None, probabilities: bool = False
    ) -> Iterator[tuple[slice, np.ndarray, float]]:
        total, outputs = len(data), self.sizes[-1]
        order, size = data.order(), _CHUNK_VALUES // outputs + 1
        with self.engine(data, order, weighting) as engine:
            for start in range(0, total, size):
                stop = min(start + size, total)
                scores = np.empty((stop - start, outputs), self.dtype)
                with data.reading(total, start):
                    loss_sum = engine.forward(start, scores, probabilities)
                data.check_files()
                if self.target_scaling:
                    scores[...] = scores * self.target_scaling.spread + self.target_scaling.center
                if not (math.isfinite(loss_sum) and np.isfinite(scores).all()):
                    self.explain(data, order, range(start, stop))
                yield slice(start, stop), scores, loss_sum * self.loss_unit

    # What follows, up to `save`, is shared with the training loop.

    def dataset(self, given: Any, labelled: bool = True, empty: bool = False) -> Dataset:
        """`given` as a dataset that fits this model: features only, unless `labelled`."""
        if labelled and not (isinstance(given, Dataset) and len(given.sources) in (2, 3)):
            found = repr(given) if isinstance(given, Dataset) else type(given).__name__
            raise TypeError(f"expected Dataset(X, y) or Dataset(X, y, weights), got {found}")
        data = given if isinstance(given, Dataset) else Dataset(given)
        if self.encoding and data.encoding and self.encoding["id"] != data.encoding["id"]:
            raise ValueError(
                "this dataset's columns were encoded differently from those that the model "
                "knows: convert the table with like=model"
            )
        data = data if labelled or len(data.sources) == 1 else data.select(0)
        targets = 1 if self.loss == "softmax" else self.sizes[-1]
        widths = {"features": self.sizes[0], "targets": targets, "weights": 1}
        for source, (name, width) in zip(data.sources, widths.items(), strict=False):
            if math.prod(source.shape) != width:
                raise ValueError(
                    f"the {name} have shape {(len(data), *source.shape)}, but {self} "
                    f"needs {width} for each row"
                )
            if source.dtype.kind == "c":
                raise TypeError(f"the {name} are complex; a model needs real numbers")
        if not (len(data) or empty):
            raise ValueError("the data has no rows")
        return data

    @property
    def loss_unit(self) -> float:
        """The loss in the target's own units, over the loss that the layers are trained on."""
        return float(self.target_scaling.spread[0]) ** 2 if self.target_scaling else 1.0

    def absorb_target_scaling(self) -> None:
        """Make the last layer itself predict in the target's units."""
        if self.target_scaling:
            (center, spread), self.target_scaling = self.target_scaling, None
            self._params[-2] *= spread
            self.params[-1] = self._params[-1] * spread + center

    def unit_weight(self, weighting: Weighting) -> float:
        """What an average row adds to the divisor of the mean loss."""
        return weighting.mean * (1 if self.loss == "softmax" else self.sizes[-1])

    def engine(self, data: Dataset, order: Order, weighting: Weighting | None) -> Engine:
        """An engine on `data`, to use in a `with` block. Each thread gets its own."""
        try:
            engine = self._idle.pop()
        except IndexError:
            engine = None
        threads = get_num_threads()
        if engine is None or engine.workspace.threads != threads:
            engine = Engine(Workspace(self._params, self.activation, self.loss, threads))
        inputs, *_, outputs = self.sizes
        scalings = _inverted(self.scaling, inputs), _inverted(self.target_scaling, outputs)
        engine.bind(data.sources, order, *scalings, weighting and weighting.classes, self._idle)
        return engine

    def explain(self, data: Dataset, order: Order, positions: range) -> NoReturn:
        """Raise the reason why these rows gave a result that is not finite."""
        find_bad_row(data, order, positions, self.loss, self.sizes[-1], self.dtype)
        if not all(np.isfinite(param).all() for param in self._params):
            raise FloatingPointError("the model's weights are not finite")
        raise FloatingPointError(f"the model's weights and these rows overflow {self.dtype}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically."""
        storage.write(path, {"model": self.__getstate__()})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "MLP":
        """Read a file that `save` wrote, or the model in a checkpoint of `fit`."""
        contents, model = storage.read(path), cls.__new__(cls)
        try:
            model.__setstate__(contents["model"])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(f"{path} holds a damaged model: {error}") from None
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {
            "loss": self.loss,
            "activation": self.activation,
            "weights": self._params[::2],
            "biases": self._params[1::2],
            "encoding": self.encoding,
            "scaling": self.scaling and self.scaling._asdict(),
            "target_scaling": self.target_scaling and self.target_scaling._asdict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        weights = state["weights"]
        sizes = [len(weights[0]), *map(len, state["biases"])]
        if [matrix.shape for matrix in weights] != list(pairwise(sizes)):
            raise ValueError("the shapes of its layers do not fit together")
        self._allocate(sizes, state["loss"], state["activation"], weights[0].dtype)
        self.restore(state)
        self.encoding, targets = state["encoding"], state.get("target_scaling")
        self.target_scaling = targets and Scaling(**targets)

    def restore(self, state: dict[str, Any]) -> None:
        """Take weights and scaling from the state of a model of the same shape."""
        self.params = params_in(state)
        self.scaling = state["scaling"] and Scaling(**state["scaling"])
