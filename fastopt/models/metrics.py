"""Accuracy, AUC and RMSE, gathered a chunk at a time in bounded memory."""

import math

import numpy as np

from fastopt.models.auc import Auc


def decide(scores: np.ndarray, loss: str) -> np.ndarray:
    """Predictions from scores, a column for each output: labels, or the scores themselves."""
    if loss == "softmax":
        return scores.argmax(axis=1)[:, None]
    return (scores > 0).astype(np.int64) if loss == "logistic" else scores


class Metrics:
    """Rows count by their sample weight. With several labels, a row is right if all are."""

    def __init__(self, loss: str, outputs: int, rows: int) -> None:
        self._loss, self._total, self._weight = loss, 0.0, 0.0
        self._auc = Auc(rows) if loss == "logistic" and outputs == 1 else None

    def add(self, scores: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        y = y.reshape(len(y), -1)
        weights = None if weights is None else weights.ravel().astype(np.float64)
        if self._loss == "squared":
            values = np.square(scores.astype(np.float64) - y).mean(axis=1)
        else:
            y = y > 0.5 if self._loss == "logistic" else y
            values = (decide(scores, self._loss) == y).all(axis=1)
        self._total += float(values.sum() if weights is None else (values * weights).sum())
        self._weight += len(y) if weights is None else float(weights.sum())
        if self._auc:
            self._auc.add(scores[:, 0], y[:, 0], weights)

    def result(self) -> dict[str, float]:
        mean = self._total / self._weight
        if self._loss == "squared":
            return {"rmse": math.sqrt(mean)}
        return {"accuracy": mean} | ({"auc": self._auc.result()} if self._auc else {})
