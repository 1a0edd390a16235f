"""What a dataset asks of a model: the loss, the outputs, and targets on a scale fit to train on."""

import math

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.mlp import MLP, network_of
from fastopt.models.standardize import Scaling, scaling_of
from fastopt.tables.classes import looks_like_classes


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
    """Regression trains on standardised targets, whose scale the model holds."""

    def __init__(self, data: Dataset, task: str | None = None) -> None:
        self.inputs, self.classes = math.prod(data.sources[0].shape), _count_classes(data, task)
        self.loss = "softmax" if self.classes > 2 else "logistic" if self.classes else "squared"
        self.outputs = self.classes if self.classes > 2 else math.prod(data.sources[1].shape)
        self.targets: Scaling | None = None
        self.dtype = "float32"
        if not self.classes:
            center, spread = scaling_of(data.select(1))
            # One spread for all outputs, so that the loss is the real one times a constant.
            unit = float(np.sqrt(np.mean(spread**2)))
            if not (np.isfinite(center).all() and math.isfinite(unit)):
                center, unit = np.zeros_like(center), 1.0  # fit will name the bad row
            self.targets = Scaling(center, np.full_like(center, unit))
            if np.abs(center).max() > 1e4 * unit:  # float32 could not show the variation
                self.dtype = "float64"

    def __str__(self) -> str:
        return f"classification into {self.classes} classes" if self.classes else "regression"

    def model(self, hidden: list[int], activation: str, seed: int) -> MLP:
        model = MLP([self.inputs, *hidden, self.outputs], self.loss, activation, self.dtype, seed)
        network_of(model).target_scaling = self.targets
        return model
