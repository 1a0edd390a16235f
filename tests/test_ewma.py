import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastopt as fo


def test_check_values():
    assert_allclose(fo.ewma([40, 39], beta=0.98, bias_correction=False), [0.8, 1.564])
    assert_allclose(fo.ewma([40, 39], beta=0.98), [40, 39.4949], atol=5e-5)


@given(
    shape=st.lists(st.integers(1, 20), min_size=1, max_size=3),
    axis=st.integers(-3, 2),
    beta=st.floats(0, 0.999),
    corrected=st.booleans(),
    dtype=st.sampled_from(["f4", "f8", ">f8", "i2"]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, np.flip]),
)
def test_matches_scipy_along_any_axis(shape, axis, beta, corrected, dtype, layout):
    series = layout((np.random.default_rng(0).standard_normal(shape) * 50).astype(dtype))
    axis = axis % len(shape) - len(shape) * (axis < 0)
    expected = lfilter([1 - beta], [1, -beta], series.astype(float), axis=axis)
    if corrected:
        steps = np.ones(shape).cumsum(axis)
        expected /= 1 - beta**steps
    result = fo.ewma(series, beta, corrected, axis)
    assert result.dtype == (np.float32 if dtype == "f4" else np.float64)
    assert_allclose(result, expected, 1e-6 if dtype == "f4" else 1e-11, 1e-10)


def test_a_long_float32_series_does_not_drift():
    assert_allclose(fo.ewma(np.full(10**6, 0.693, np.float32), beta=0.99999), 0.693, 1e-6)


def test_empty_and_bad_input():
    assert fo.ewma(np.zeros((0, 3))).shape == (0, 3)
    with pytest.raises(ValueError, match=r"beta must be in \[0, 1\), got 1"):
        fo.ewma([1.0], beta=1)
    with pytest.raises(TypeError, match="real numbers"):
        fo.ewma(["a"])
    with pytest.raises(np.exceptions.AxisError):
        fo.ewma([1.0], axis=1)


@pytest.mark.parametrize("shape", [(300,), (300, 4)])
def test_gaps_are_skipped_as_in_pandas(rng, shape):
    values = np.where(rng.random(shape) < 0.3, np.nan, rng.random(shape))
    values[:2], values[50:200], values[250] = np.nan, np.nan, np.inf
    frame, gaps = pd.DataFrame(values), ~np.isfinite(values)
    expected = frame.ewm(alpha=0.1).mean().to_numpy().reshape(shape)
    masked, listed = (
        np.ma.masked_array(np.where(gaps, -999, values), gaps),
        np.where(gaps, None, values),
    )
    for series in (
        values,
        np.asfortranarray(values),
        masked,
        listed.tolist(),
        frame.astype("Float64"),
    ):
        assert_allclose(fo.ewma(series, 0.9).reshape(shape), expected, 1e-12)


def test_without_the_correction_a_gap_changes_nothing():
    assert_allclose(fo.ewma([4, np.nan, 4], 0.5, bias_correction=False), [2, 2, 3])
