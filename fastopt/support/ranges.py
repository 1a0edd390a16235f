"""Ranges of numeric arguments, and the errors that state them."""

import math
import operator
import sys
from dataclasses import dataclass
from typing import Annotated, Any, get_args


@dataclass(frozen=True)
class Range:
    """Numbers from `low` up to `high`; `closed` admits `high` itself, and `strict` bars `low`."""

    low: float
    high: float = math.inf
    closed: bool = False
    strict: bool = False

    def check(self, name: str, value: Any) -> float:
        try:
            if isinstance(value, str | bytes):
                raise TypeError
            number = float(value)
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a number, got {value!r}") from None
        above = number > self.low if self.strict else number >= self.low
        if not (above and (number <= self.high if self.closed else number < self.high)):
            bounds = f"{'[('[self.strict]}{self.low:g}, {self.high:g}{')]'[self.closed]}"
            raise ValueError(f"{name} must be in {bounds}, got {value}")
        return number


FINITE = Range(-sys.float_info.max)
NON_NEGATIVE = Range(0)
BELOW_ONE = Range(0, 1)
UP_TO_ONE = Range(0, 1, closed=True)

NonNegative = Annotated[float, NON_NEGATIVE]
Positive = Annotated[float, Range(0, strict=True)]
BelowOne = Annotated[float, BELOW_ONE]
UpToOne = Annotated[float, UP_TO_ONE]
OpenUnit = Annotated[float, Range(0, 1, strict=True)]


def range_of(annotation: Any) -> Range:
    """The range that an annotation such as `BelowOne` carries, or else every finite number."""
    return next((each for each in get_args(annotation) if isinstance(each, Range)), FINITE)


def whole(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    """`value` as an integer from `low` to `high`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if number < low:
        raise ValueError(f"{name} must be at least {low}, got {number}")
    if number > high:
        raise ValueError(f"{name} must be at most {high}, got {number}")
    return number
