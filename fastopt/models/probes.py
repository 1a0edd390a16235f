"""Tries a user's loss or activation in plain Python, to check it and to know it again."""

import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

Point = tuple[float, ...]  # a score, then any further arguments

# Not round, so that they miss the kinks.
SCORES = -19.31, -6.143, -2.317, -0.7193, -0.1327, 0.1129, 0.6871, 2.437, 6.379, 21.17
TARGETS = -2.6, 0.0, 0.37, 1.0, 3.0, 41.0
_STEP = 1e-5


def _at(what: str, function: Callable[..., Any], point: Point) -> float:
    """NaN where it is not defined."""
    try:
        with np.errstate(all="ignore"):
            result = function(*point)
    except (ArithmeticError, ValueError, NotImplementedError):  # the last, of compiled-only code
        return math.nan
    if isinstance(result, complex):
        return math.nan
    if not isinstance(result, Real | np.bool_):
        raise TypeError(f"{what} gives {result!r} at {point}, and must give a number")
    return float(result)


def results(what: str, functions: Iterable[Callable[..., Any]], points: list[Point]) -> list[float]:
    return [_at(what, function, point) for function in functions for point in points]


def _slopes(what: str, value: Callable[..., Any], point: Point) -> Iterator[float]:
    """On the left and on the right."""
    z, *rest = point
    for step in (-_STEP, _STEP):
        yield (_at(what, value, (z + step, *rest)) - _at(what, value, point)) / step


def check_slope(
    what: str, value: Callable[..., Any], slope: Callable[..., Any], points: list[Point]
) -> None:
    for point in points:
        (left, right), given = (
            _slopes(what, value, point),
            _at(f"the slope of {what}", slope, point),
        )
        measured, rounding = (left + right) / 2, 1e-9 * (1 + abs(_at(what, value, point)))
        if abs(given - measured) > abs(left - right) + 1e-3 * abs(measured) + rounding:
            raise ValueError(
                f"the slope of {what} is {given:.6g} at {point}, but its value changes by "
                f"{measured:.6g} per unit of z, the first argument. If so meant, say exact=False"
            )
