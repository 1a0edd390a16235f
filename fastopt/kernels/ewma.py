"""`ewma`: the exponentially weighted average of a series."""

import math
import sys
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from fastopt.runtime._views import call
from fastopt.runtime.compiler import compile_kernel
from fastopt.runtime.intrinsics import pointer, read_tuple
from fastopt.smoothing import blend, smooth_over_gaps
from fastopt.support.ranges import BELOW_ONE

_CALL_LIKE = (0,) * 7


@cache
def _kernel(dtype: Any) -> int:
    def smooth(words: Any) -> None:
        source, target, scratch, outer, length, inner, corrected = read_tuple(words, _CALL_LIKE)
        x, out = pointer(source, dtype), pointer(target, dtype)
        beta, averages = pointer(scratch, np.float64)[0], pointer(scratch + 8, np.float64)
        weight = 1.0 - beta
        for series in range(outer):
            # The average of a series of ones is 1 − βᵗ, the correction itself.
            total, average = 0.0 if corrected else 1.0, 0.0
            start, stop = series * length * inner, (series + 1) * length * inner
            if inner == 1:  # keeps the average in a register
                for t in range(start, stop):
                    total = blend(total, 1.0, beta, weight)
                    average = blend(average, x[t], beta, weight)
                    out[t] = average / total
            else:
                for i in range(inner):
                    averages[i] = 0.0
                for t in range(start, stop, inner):
                    total = blend(total, 1.0, beta, weight)
                    for i in range(inner):
                        averages[i] = blend(averages[i], x[t + i], beta, weight)
                        out[t + i] = averages[i] / total
            for i in range(inner):  # a gap anywhere has spoilt the last result
                if not abs(out[stop - inner + i]) < math.inf:
                    smooth_over_gaps(x, out, range(start + i, stop, inner), beta, corrected)

    return compile_kernel(smooth, f"ewma_{dtype.__name__}")


def _with_gaps_as_nan(series: Any) -> np.ndarray:
    if isinstance(series, list | tuple) and np.ma.MaskedArray in set(map(type, series)):
        series = np.ma.asarray(series)
    values = np.asarray(series)
    if values.dtype == object:
        not_available = getattr(sys.modules.get("pandas"), "NA", None)
        items = [np.nan if item is None or item is not_available else item for item in values.flat]
        if all(isinstance(item, Real) for item in items):
            values = np.array(items, np.float64).reshape(values.shape)
    if isinstance(series, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        values = np.where(np.ma.getmaskarray(series), np.nan, values)
    return values


def ewma(
    series: ArrayLike, beta: float = 0.9, bias_correction: bool = True, axis: int = 0
) -> np.ndarray:
    """Vₜ = β·Vₜ₋₁ + (1−β)·θₜ from V₀ = 0, which spans about 1/(1−β) samples.

    Sums are float64. The result is float32 for float32 input, and float64 for any other.

    Args:
        series: The samples θ. A gap (NaN, infinity, None or a masked value) is skipped and gets the
            last result, as with pandas' `ewm(alpha=1 - beta).mean()`.
        beta: β, from 0 to below 1.
        bias_correction: Return Vₜ/(1−βᵗ). The recurrence keeps the uncorrected value.
        axis: The axis along which time runs.

    Examples:
        >>> ewma([40, 39], beta=0.98).round(4)
        array([40.    , 39.4949])
    """
    beta = BELOW_ONE.check("beta", beta)
    plain = type(series) is np.ndarray and series.dtype != object
    values = np.asarray(series) if plain else _with_gaps_as_nan(series)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"series must hold real numbers, got dtype {values.dtype}")
    axis = normalize_axis_index(axis, values.ndim)
    if values.flags.f_contiguous and not values.flags.c_contiguous:
        return ewma(values.T, beta, bias_correction, values.ndim - 1 - axis).T
    dtype = np.float32 if values.dtype.type is np.float32 else np.float64
    if not (values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned):
        values = values.astype(dtype, "C")
    out = np.empty_like(values)
    if out.size:
        outer, inner = math.prod(out.shape[:axis]), math.prod(out.shape[axis + 1 :])
        scratch, shape = np.empty(1 + inner), (outer, out.shape[axis], inner)
        scratch[0] = beta
        call(_kernel(dtype), values, out, scratch, *shape, bool(bias_correction))
    return out
