"""A few features for a column with very many values: how often each occurs, and with what target.

A training row's features come from the other folds' rows only, so its own target cannot leak in.
"""

import numpy as np

FOLDS = 5


def folds_of(start: int, count: int) -> np.ndarray:
    """Hashed from the row's number, so that no pattern in the file lines up with the folds."""
    mixed = np.arange(start, start + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return ((mixed >> np.uint64(32)) % np.uint64(FOLDS)).astype(np.intp)


class Summaries:
    """Sums by value and fold: of rows, and of each standardised target signal."""

    def __init__(self, values: int, signals: int) -> None:
        self._folds = np.zeros((values * FOLDS, 1 + signals))

    def add(self, codes: np.ndarray, folds: np.ndarray, signals: np.ndarray) -> None:
        cells = codes.astype(np.intp) * FOLDS + folds
        for at, signal in enumerate((1.0, *signals.T)):
            np.add.at(self._folds[:, at], cells, signal)

    def finish(self) -> np.ndarray:
        """The features of each value, for rows that were not trained on."""
        self._totals = self._folds.reshape(-1, FOLDS, self._folds.shape[1]).sum(axis=1)
        counts, sums = self._totals[:, :1], self._totals[:, 1:]
        # Means shrink to the overall one by empirical Bayes. A sum of n signals has variance
        # n + n(n−1)·τ², where τ² is the share of variance that the value explains.
        explained = (sums**2 - counts).sum(axis=0) / (counts * (counts - 1)).sum()
        explained = np.clip(explained, 1e-4, 0.9)
        self._prior, self._scale = (1 - explained) / explained, np.sqrt(explained + 0.01)
        logs = np.log1p(counts)
        self._log_center = (counts * logs).sum() / counts.sum()
        self._log_spread = (
            np.sqrt((counts * (logs - self._log_center) ** 2).sum() / counts.sum()) + 0.5
        )
        return self._features(self._totals, 1.0)

    def _features(self, totals: np.ndarray, count_scale: float) -> np.ndarray:
        counts = totals[:, :1]
        frequency = (np.log1p(counts * count_scale) - self._log_center) / self._log_spread
        means = totals[:, 1:] / (counts + self._prior) / self._scale
        return np.hstack([frequency, means]).astype(np.float32)

    def for_training(self, codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
        others = self._totals[codes] - self._folds[codes.astype(np.intp) * FOLDS + folds]
        return self._features(others, FOLDS / (FOLDS - 1))
