"""Norms that are finite whenever their values are, on any device.

Squares are summed as they are, which is fast and keeps small values. Where that sum overflows,
the sum of the squares of the values times a tiny scale takes its place.
"""

import math
from typing import Any

import numpy as np

from fastopt.support.scalar import scalar


def tiny_scale(real: Any) -> Any:
    """The largest number times this, squared, can be summed over a block and not overflow."""
    return real(2.0**-600 if real is np.float64 else 2.0**-80)


@scalar
def norm_from(plain: float, scaled: float, scale: float) -> float:
    return math.sqrt(plain) if plain < math.inf else math.sqrt(scaled) / scale
