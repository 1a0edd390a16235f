"""What a dataset asks of a model: the loss, the outputs, and targets on a scale fit to train on."""

import math
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.architecture import Architecture
from fastopt.models.loss import Loss
from fastopt.models.network import Network
from fastopt.models.standardize import Scaling
from fastopt.tables.bounds import Bounds, tame_range
from fastopt.tables.classes import looks_like_classes
from fastopt.tables.sample import Sample


def declared(loss: Any) -> Loss:
    """From a `Loss`, or a name that any settings follow, as in "quantile:0.9"."""
    name, *settings = loss.split(":") if isinstance(loss, str) else (loss,)
    found = Architecture.checked([1, 2], name, "relu", "float32").loss
    return found(*map(float, settings)) if settings else found


def _count_classes(data: Dataset, task: str | None) -> int:
    """0 for regression. Plain arrays hold classes if they are whole numbers counted from 0."""
    if data.encoding:
        return len(data.encoding["target"]["classes"])
    if task == "regression" or math.prod(data.sources[1].shape) > 1:
        return 0
    seen: set[float] = set()
    for (labels,) in data.select(1).chunks():
        seen.update(np.unique(labels)[:1001].tolist())
        if len(seen) > 1000:
            break
    numbered = seen <= set(range(1000))
    if task and not numbered:
        raise ValueError("classes in a dataset must be whole numbers from 0 to 999")
    few = numbered and looks_like_classes(seen, len(data)) and max(seen) < 2 * len(seen)
    return max(int(max(seen)) + 1, 2) if task or few else 0


class Problem:
    """The loss and the outputs. A regression's scale and bounds come from training rows."""

    def __init__(
        self, data: Dataset, task: str | None, loss: Any = None, init: Network | None = None
    ) -> None:
        self.classes = init.task.classes(init.outputs) if init else _count_classes(data, task)
        self.is_named = loss is not None
        loss = loss or (init and init.loss)
        self._known = init.recipe["bounds"] if init and init.recipe else None
        self.loss = loss or (
            "softmax" if self.classes > 2 else "logistic" if self.classes else "squared"
        )
        self.outputs = self.classes if self.classes > 2 else math.prod(data.sources[1].shape)
        self.dtype = "float32"
        self.bounds: Bounds | None = None
        kind = declared(self.loss).kind
        self.outputs = self.classes if kind.classes(2) else self.outputs
        if kind.classes(max(self.outputs, 1)) != self.classes:
            raise ValueError(
                f"the loss {self.loss} does not suit {self}: choose another, or give task="
            )
        self.targets: Scaling | None = None

    def __str__(self) -> str:
        return f"classification into {self.classes} classes" if self.classes else "regression"

    def bounds_of(self, sample: Sample, chosen: np.ndarray) -> Bounds | None:
        """A loss that the user has named gets every target as it is."""
        if self.classes:
            return None
        rows = chosen & (sample.weights > 0)
        y = sample.y[rows].astype(float)
        own = (y.min(), y.max()) if self.is_named else tame_range(y, sample.cells[rows])
        ends = [*map(float, own), *(self._known or ())]
        return min(ends), max(ends)

    def measure(self, sample: Sample, chosen: np.ndarray) -> None:
        self.bounds = self.bounds_of(sample, chosen)
        if not self.bounds:
            return
        y, weights = sample.y[chosen], sample.weights[chosen]
        y = y.reshape(len(y), -1).astype(float).clip(*self.bounds)
        center = np.average(y, axis=0, weights=weights)
        # One spread for all outputs, so that the loss is the real one times a constant.
        unit = math.sqrt(np.average((y - center) ** 2, axis=0, weights=weights).mean()) or 1.0
        self.targets = Scaling(center, np.full_like(center, unit))
        if np.abs(center).max() > 1e4 * unit:  # float32 could not show the variation
            self.dtype = "float64"
