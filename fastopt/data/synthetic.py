"""A classification problem whose best possible loss is known."""

from collections.abc import Iterator

import numpy as np

FEATURES = 32
_CHUNK_ROWS = 100_000


def true_logits(X: np.ndarray) -> np.ndarray:
    """The log-odds that labels are drawn with. A linear model finds only the first term."""
    x = X.T
    linear = X[:, 8:] @ np.linspace(-0.4, 0.4, FEATURES - 8, dtype=X.dtype)
    return linear + 1.5 * x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) - np.abs(x[4] + x[5]) + 0.3


def make_chunks(rows: int, seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(seed)
    for start in range(0, rows, _CHUNK_ROWS):
        X = random.standard_normal((min(_CHUNK_ROWS, rows - start), FEATURES), np.float32)
        yield X, (random.logistic(size=len(X)) < true_logits(X)).astype(np.float32)


def best_loss_sum(X: np.ndarray, y: np.ndarray) -> float:
    """The summed log loss of the true probabilities, which no model can expect to beat."""
    return float(np.logaddexp(0, true_logits(X) * (1 - 2 * y)).sum(dtype=np.float64))
