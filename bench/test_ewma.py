"""`ewma`"""

import numpy as np
import pytest
from scipy.signal import lfilter

import fastopt as fo
from bench.race import BEST, OURS, race, repeats_for


@pytest.mark.parametrize(
    ("rows", "columns", "target"), [(5_000_000, 1, 2), (50_000, 100, None), (1000, 1, None)]
)
def test_ewma(benchmark, scale, rows, columns, target):
    series = np.random.default_rng(0).random((scale(rows), columns)).squeeze()
    entries = {
        OURS: lambda: fo.ewma(series, 0.98),
        "SciPy `lfilter`": lambda: lfilter([0.02], [1, -0.98], series, axis=0),
    }
    ours, theirs = (run() for run in entries.values())
    np.testing.assert_allclose(ours[-1] * (1 - 0.98 ** len(series)), theirs[-1])
    race(
        benchmark,
        f"{len(series):,} × {columns}",
        entries,
        target and {BEST: target},
        repeats_for(series.size),
    )
