"""Where numeric embeddings cut each column into pieces."""

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.kernels.linalg.tiles import VECTOR_BYTES
from fastopt.models.standardize import Scaling

_SAMPLE_ROWS, _SAMPLE_VALUES = 1 << 16, 1 << 24


def _cut(column: np.ndarray, pieces: int) -> np.ndarray:
    """Quantiles, but no value takes more than one, so a column of mostly zeros keeps its pieces."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) <= pieces + 1:
        return values if len(values) else np.zeros(1)
    largest = np.sort(counts)[::-1]
    rest = (counts.sum() - np.cumsum(largest) + largest)[:pieces]
    ends = np.cumsum(np.minimum(counts, (rest / np.arange(pieces, 0, -1)).min()))
    return values[np.unique(np.searchsorted(ends, np.linspace(ends[0], ends[-1], pieces + 1)))]


def knots_of(data: Dataset, columns: int, pieces: int) -> np.ndarray:
    """Rising values for each of the first columns, then infinities for the pieces left unused."""
    features = data.select(0)
    width = int(np.prod(features.sources[0].shape))
    count = min(len(data), _SAMPLE_ROWS, max(_SAMPLE_VALUES // width, 16 * pieces))
    with features.reading(count):
        (sample,) = features.take(features.order("knots"), 0, count)
    sample = sample.toarray() if data.is_sparse else sample  # type: ignore[attr-defined]
    knots = np.full((columns, pieces + 1), np.inf)
    for own, column in zip(knots, sample.reshape(count, width).T, strict=False):
        found = _cut(column.astype(np.float64), pieces)
        own[: len(found)] = found
    return knots


def room_for_knots(inputs: int, pieces: int, dtype: np.dtype) -> np.ndarray:
    """With slack for whole vectors."""
    return np.full((inputs, pieces + 1 + VECTOR_BYTES // dtype.itemsize), np.inf, dtype)


def fill_knots(room: np.ndarray, knots: np.ndarray, scaling: Scaling | None) -> None:
    """Scaled as the features are, bit for bit."""
    if scaling:
        center, spread = np.array(scaling, np.float64)[:, : len(knots), None]
        knots = (knots - center) * (1 / spread)
    with np.errstate(over="ignore"):
        room[:, : knots.shape[1]] = knots
