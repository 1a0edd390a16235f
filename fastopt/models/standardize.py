"""Feature means and spreads, measured in float64 in one pass."""

from typing import Any, NamedTuple

import numpy as np

from fastopt.data._convert import moments
from fastopt.data.blocks import sweep
from fastopt.data.dataset import Dataset
from fastopt.support.team import ALONE, Team

_CHUNK_VALUES = 1 << 24


class Scaling(NamedTuple):
    """A model sees (x − center) / spread, worked out in float64 before x is narrowed."""

    center: np.ndarray
    spread: np.ndarray


def scaling_of(data: Dataset, team: Team = ALONE) -> Scaling:
    """Of the first array. Constant columns get a spread of 1. Values may come out as NaN."""
    features = data.select(0)
    # Sums about a point among the data do not cancel, as those of raw timestamps would.
    sample: Any = features[:: len(data) // 64 + 1][0].astype(np.float64)
    sample = sample.toarray() if data.is_sparse else sample
    if not sample.size:
        return Scaling(np.zeros(0), np.ones(0))
    origin = np.median(sample.reshape(len(sample), -1), axis=0)
    sums, size = np.zeros((2, len(origin))), _CHUNK_VALUES // len(origin) + 1
    order, span = sweep(features, team=team), team.span(len(data))
    for start in span[::size]:
        with features.reading(len(data), start):
            sums += moments(data.sources[0], order, start, min(size, span.stop - start), origin)
        data.check_files()
    with np.errstate(invalid="ignore", over="ignore"):
        mean, mean_square = team.total(sums) / len(data)
        spread = np.sqrt(np.maximum(mean_square - mean**2, 0))
        center = origin + mean
        # Variation in only the last few bits is rounding noise, not a signal to magnify.
        return Scaling(center, np.where(spread <= 1e-15 * np.abs(center), 1.0, spread))
