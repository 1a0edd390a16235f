"""The area under the ROC curve, gathered a chunk at a time in bounded memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

EXACT_ROWS = 1 << 19
_CHUNK_POINTS = 1 << 12  # moves the result by 1/8,192 at most, for each class
_MOST_POINTS, _MERGED_POINTS = 1 << 20, 1 << 18

Points = tuple[np.ndarray, np.ndarray | None]  # scores in rising order, and any weights


def _sorted(scores: np.ndarray, weights: np.ndarray | None) -> Points:
    if weights is None:
        return np.sort(scores), None
    rank = np.argsort(scores)
    return scores[rank], weights[rank]


def _quantiles(points: Points, count: int) -> Points:
    """`count` points of equal weight, each from the middle of the share that it stands for."""
    scores, weights = points
    if len(scores) <= count:
        return points
    shares = (np.arange(count) + 0.5) / count
    if weights is None:
        return scores[(shares * len(scores)).astype(np.intp)], np.full(count, len(scores) / count)
    below = np.cumsum(weights)
    return scores[np.searchsorted(below, shares * below[-1])], np.full(count, below[-1] / count)


def _joined(parts: list[Points]) -> Points:
    if len(parts) == 1:
        return parts[0]
    scores = np.concatenate([part[0] for part in parts])
    if all(weights is None for _, weights in parts):
        return _sorted(scores, None)
    return _sorted(scores, np.concatenate([np.ones(len(s)) if w is None else w for s, w in parts]))


class Auc:
    """Exact up to EXACT_ROWS. Beyond, each class is known by its quantiles; a rare one whole."""

    def __init__(self, rows: int) -> None:
        self._exact = rows <= EXACT_ROWS
        self._classes: tuple[list[Points], list[Points]] = [], []

    def add(self, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None) -> None:
        for parts, members in zip(self._classes, (~positive, positive), strict=True):
            (rows,) = members.nonzero()
            points = _sorted(scores[rows], None if weights is None else weights[rows])
            parts.append(points if self._exact else _quantiles(points, _CHUNK_POINTS))
            if len(parts) * _CHUNK_POINTS > _MOST_POINTS and not self._exact:
                parts[:] = [_quantiles(_joined(parts), _MERGED_POINTS)]

    def tally(self) -> Any:
        return self._classes

    def pool(self, tallies: Sequence[Any]) -> None:
        for at, parts in enumerate(self._classes):
            parts[:] = [points for tally in tallies for points in tally[at]]

    def average_precision(self) -> float:
        """Over the positive rows: the share of positives among the rows that score as high."""
        (lows, low_weights), (highs, high_weights) = map(_joined, self._classes)
        if not len(highs):
            return math.nan

        def at_least(scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
            above = np.cumsum(np.ones(len(scores)) if weights is None else weights[::-1])
            return np.append(above[::-1], 0)[scores.searchsorted(highs, "left")]

        hits = at_least(highs, high_weights)
        precision = hits / np.maximum(hits + at_least(lows, low_weights), 1e-300)
        return float(np.average(precision, weights=high_weights)) if hits[0] else math.nan

    def result(self) -> float:
        """The chance that a positive row outscores a negative one; ties count half."""
        (lows, low_weights), (highs, high_weights) = map(_joined, self._classes)
        left, right = lows.searchsorted(highs, "left"), lows.searchsorted(highs, "right")
        low_total, high_total = float(len(lows)), float(len(highs))
        if low_weights is not None:
            below = np.concatenate(([0.0], low_weights.cumsum()))
            left, right, low_total = below[left], below[right], below[-1]
        beaten = left + right
        if high_weights is not None:
            beaten, high_total = beaten * high_weights, high_weights.sum()
        pairs = low_total * high_total
        return float(beaten.sum() / (2 * pairs)) if pairs else math.nan
