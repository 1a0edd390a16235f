"""Accuracy, AUC and RMSE, gathered a chunk at a time. Rows count by their sample weight."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from fastopt.models.auc import Auc


class Metric(Protocol):
    name: str

    def add(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        """`values` are scores if there are labels, and else predictions. Both have two axes."""

    def result(self) -> float: ...

    def tally(self) -> Any:
        """What it has gathered, as plain values and arrays."""

    def pool(self, tallies: Sequence[Any]) -> None:
        """Stand for the rows of all these tallies."""


class _Mean:
    total = weight = 0.0

    def _add(self, by_row: np.ndarray, weights: np.ndarray | None) -> None:
        self.total += float(by_row.sum() if weights is None else (by_row * weights).sum())
        self.weight += len(by_row) if weights is None else float(weights.sum())

    def result(self) -> float:
        return self.total / self.weight

    def tally(self) -> Any:
        return self.total, self.weight

    def pool(self, tallies: Sequence[Any]) -> None:
        self.total, self.weight = map(sum, zip(*tallies, strict=True))


class Accuracy(_Mean):
    """With several labels, a row is right if all are."""

    name = "accuracy"

    def __init__(self, hits: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        self._hits = hits

    def add(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        self._add(np.asarray(self._hits(values, y).all(axis=1)), weights)


class Rmse(_Mean):
    name = "rmse"

    def add(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        self._add(np.square(values.astype(np.float64) - y).mean(axis=1), weights)

    def result(self) -> float:
        return math.sqrt(super().result())


class BinaryAuc(Auc):
    name = "auc"

    def add(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        super().add(values[:, 0], y[:, 0] > 0.5, weights)
