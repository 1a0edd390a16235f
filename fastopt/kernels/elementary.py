"""exp, log and tanh as polynomials, which vectorise where calls to libm do not.

Each works in the precision of its argument.
"""

import math
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import size_of
from fastopt.kernels.linalg.tiles import multiply_add
from fastopt.support.scalar import scalar

_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, 0, -1))  # of (eˣ − 1)/x
_ATANH_SERIES = tuple(1 / (2 * n + 1) for n in range(16, -1, -1))  # of atanh(s)/s, in s²
_LN2_HIGH = 0.693359375  # few enough bits that its multiples are exact
_LN2_LOW = -2.1219444005469057e-4


@scalar
def _horner(dtype: Any, series: tuple[float, ...], float32_terms: int, x: float) -> float:
    total = dtype(0)
    for at in range(len(series) - float32_terms if size_of(dtype) == 4 else 0, len(series)):
        total = multiply_add(total, x, dtype(series[at]))
    return total


@scalar
def _exp_parts(dtype: Any, x: float) -> tuple[float, float]:
    """(2ⁿ, q) with eˣ = 2ⁿ·(1 + q), for x ≤ 0. Below the smallest normal number, 2ⁿ is zero."""
    floor = dtype(-88.0 if size_of(dtype) == 4 else -709.0)
    x = floor if x < floor else x
    n = np.rint(x * dtype(1 / math.log(2)))
    r = x - n * dtype(_LN2_HIGH) - n * dtype(_LN2_LOW)
    exponent = np.int32(n if n == n else dtype(0))  # NaN lives on in q
    if size_of(dtype) == 4:
        power = dtype(np.int32((exponent + 127) << 23).view(np.float32))
    else:
        power = dtype(np.int64((exponent + 1023) << 52).view(np.float64))
    return power, r * _horner(dtype, _EXP_SERIES, 7, r)


@scalar
def exp_negative(x: float) -> float:
    """eˣ for x ≤ 0."""
    power, q = _exp_parts(type(x), x)
    return power * q + power


@scalar
def log1p_fraction(x: float) -> float:
    """log(1 + x) for x in [0, 1]."""
    dtype = type(x)
    s = x / (dtype(2) + x)
    return (s + s) * _horner(dtype, _ATANH_SERIES, 7, s * s)


@scalar
def sigmoid(x: float) -> float:
    one, e = type(x)(1), exp_negative(-abs(x))
    return (one if x > 0 else e) / (one + e)


@scalar
def tanh(x: float) -> float:
    dtype = type(x)
    power, q = _exp_parts(dtype, dtype(-2) * abs(x))
    below_one = power * q + (power - dtype(1))
    return math.copysign(below_one / (dtype(2) + below_one), x)
