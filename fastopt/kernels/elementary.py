"""exp, log, tanh and erf as polynomials, which vectorise where calls to libm do not.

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
# Chebyshev fits of Φ(−a)·exp(a²/2)·(a + k) in t = (a − k)/(a + k), up to where Φ underflows.
_TAIL_32 = (  # k = 4, right to 1e-8
    -0.0001201844011, 0.0002012617303, 0.001572317879, -0.0035261837, -0.007529250703,
    0.06040668873, -0.1865226849, 0.3871366841, -0.6078966183, 0.7552851383,
)  # fmt: skip
_TAIL_64 = (  # k = 5, right to 2e-17
    2.2432847650742764e-09, 7.687142926942085e-09, -1.060869693010792e-08, -6.68060839493076e-08,
    4.3658784470803284e-08, 4.3455551452017027e-07, -3.3735897515446004e-07,
    -2.770367409722471e-06, 3.9810916716527455e-06, 1.66817080194477e-05, -4.9762818944859676e-05,
    -5.937586319369767e-05, 0.0005448990551012208, -0.0007978693760496965, -0.0029933767681178934,
    0.020795066797741506, -0.06911863870654726, 0.1650203661704895, -0.313533156671295,
    0.4953056159699744, -0.6653825028900568, 0.769193049750063,
)  # fmt: skip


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
def exp(x: float) -> float:
    below_one = exp_negative(-abs(x))
    return type(x)(1) / below_one if x > 0 else below_one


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


@scalar
def bell(x: float) -> float:
    """exp(−x²/2)"""
    return exp_negative(type(x)(-0.5) * x * x)


@scalar
def normal_cdf(x: float) -> float:
    dtype = type(x)
    k = dtype(4 if size_of(dtype) == 4 else 5)
    inverse = dtype(1) / (abs(x) + k)
    t = (abs(x) - k) * inverse
    fit = _horner(dtype, _TAIL_32, 10, t) if size_of(dtype) == 4 else _horner(dtype, _TAIL_64, 0, t)
    tail = bell(x) * fit * inverse
    return dtype(1) - tail if x > 0 else tail
