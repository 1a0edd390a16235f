"""Accuracy, AUC and RMSE, gathered a chunk at a time in bounded memory."""

import math

import numpy as np

AUC_ROWS = 1 << 19  # beyond this, a random sample: with balanced classes, good to about 0.001


def area_under_curve(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None) -> float:
    """The chance that a positive row outscores a negative one; ties count half."""
    highs, lows = scores[positive], scores[~positive]
    if weights is None:
        highs, lows = np.sort(highs), np.sort(lows)
        high_weights, below = np.ones(len(highs)), np.arange(len(lows) + 1.0)
    else:
        rank = np.argsort(lows)
        lows, below = lows[rank], np.cumsum(np.concatenate(([0.0], weights[~positive][rank])))
        high_weights = weights[positive]
    beaten = sum(below[np.searchsorted(lows, highs, side)] for side in ("left", "right"))
    pairs = high_weights.sum() * below[-1]
    return float((beaten * high_weights).sum() / (2 * pairs)) if pairs else math.nan


def decide(scores: np.ndarray, loss: str) -> np.ndarray:
    """Predictions from scores, a column for each output: labels, or the scores themselves."""
    if loss == "softmax":
        return scores.argmax(axis=1)[:, None]
    return (scores > 0).astype(np.int64) if loss == "logistic" else scores


class Metrics:
    """Rows count by their sample weight. With several labels, a row is right if all are."""

    def __init__(self, loss: str, outputs: int, rows: int) -> None:
        self._loss, self._ranks = loss, loss == "logistic" and outputs == 1
        self._sampled = AUC_ROWS / rows
        self._random = np.random.default_rng(0) if rows > AUC_ROWS else None
        self._total = self._weight = 0.0
        self._kept: list[list[np.ndarray]] = []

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
        if self._ranks:
            keep = self._random.random(len(y)) < self._sampled if self._random else slice(None)
            columns = [scores[:, 0], y[:, 0]] + ([] if weights is None else [weights])
            self._kept.append([column[keep] for column in columns])

    def result(self) -> dict[str, float]:
        mean = self._total / self._weight
        if self._loss == "squared":
            return {"rmse": math.sqrt(mean)}
        if not self._ranks:
            return {"accuracy": mean}
        scores, positive, *weights = map(np.concatenate, zip(*self._kept, strict=True))
        auc = area_under_curve(scores, positive, weights[0] if weights else None)
        return {"accuracy": mean, "auc": auc}
