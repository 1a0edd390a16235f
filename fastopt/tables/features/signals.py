"""The target as a few columns of mean 0 and variance 1, and what groups of rows tell of those."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MOST_SIGNALS = 6


def fit_signals(y: np.ndarray, classes: int, weights: np.ndarray) -> dict[str, Any]:
    """Of the most frequent classes, or of the first targets."""
    chosen = None
    if classes:
        counts = np.bincount(y.ravel().astype(np.intp), weights, classes)
        chosen = np.argsort(-counts, kind="stable")[: min(classes - 1, MOST_SIGNALS)]
    raw = signals_of({"classes": chosen, "center": np.zeros(1), "spread": np.ones(1)}, y)
    center = np.average(raw, axis=1, weights=weights)
    spread = np.sqrt(np.average((raw - center[:, None]) ** 2, axis=1, weights=weights))
    return {"classes": chosen, "center": center, "spread": np.where(spread > 0, spread, 1)}


def signals_of(fitted: Mapping[str, Any], y: np.ndarray) -> np.ndarray:
    """(signals, rows)"""
    columns = y.reshape(len(y), -1).T
    raw = (
        columns[:MOST_SIGNALS]
        if fitted["classes"] is None
        else columns == fitted["classes"][:, None]
    )
    return (raw - fitted["center"][:, None]) / fitted["spread"][:, None]


def sums_by(codes: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    """(rows of `values`, groups)"""
    return np.array([np.bincount(codes, row, groups) for row in values]).reshape(-1, groups)


def prior_rows(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> float:
    """How many rows of zeros to add to each group, to shrink its mean as far as is warranted.

    This is empirical Bayes: products of different rows of one group estimate the variance of the
    groups' true means. No group counts for more than about 20 rows, or a few would decide.
    """
    share = 1 / np.maximum(counts / 20, 1) ** 2
    pairs = (share * counts * (counts - 1)).sum()
    between = ((sums**2).sum(axis=0) - squares) @ share / pairs if pairs > 0 else 0.0
    explained = np.clip(between / max(squares.sum() / max(counts.sum(), 1), 1e-30), 1e-4, 0.9)
    return float((1 - explained) / explained)


class Grouping:
    """How much each row learns of its `signals` when it is told the mean of its group's others."""

    def __init__(self, codes: np.ndarray, signals: np.ndarray) -> None:
        self._codes, self._signals, groups = codes, signals, int(codes.max()) + 1
        counts, squares = (
            np.bincount(codes),
            np.bincount(codes, np.einsum("ij,ij->j", signals, signals)),
        )
        (used,) = (counts > 1).nonzero()
        self._counts, self._sums = counts, sums_by(codes, signals, groups)
        counts, sums, squares = counts[used], self._sums[:, used], squares[used]
        self._prior = prior_rows(counts, sums, squares)
        share, total = 1 / (counts - 1 + self._prior), (sums**2).sum(axis=0)
        agreement = share * (total - squares)
        self.groups = np.count_nonzero(self._counts)
        # The fall in the mean square, and how many standard errors of chance that is.
        self.gain = (
            2 * agreement - share**2 * ((counts - 2) * total + squares)
        ).sum() / signals.size
        noise = (2 * share**2 * squares**2 * (1 - 1 / counts)).sum() / len(signals)
        self.evidence = agreement.sum() / np.sqrt(noise) if noise > 0 else 0.0

    def told(self) -> np.ndarray:
        others = self._sums[:, self._codes] - self._signals
        return others / (self._counts[self._codes] - 1 + self._prior)

    def centred(self) -> np.ndarray:
        """Less each group's plain mean, which suits a few large groups."""
        return self._signals - (self._sums / np.maximum(self._counts, 1))[:, self._codes]
