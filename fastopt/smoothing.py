"""The exponentially weighted average that the rules and `ewma` share."""

import math
from typing import Any

from fastopt.support.moved import forwarding
from fastopt.support.scalar import scalar

__getattr__ = forwarding(__name__)


@scalar
def blend(average: float, sample: float, beta: float, weight: float) -> float:
    """One step of the average. `weight` is 1 − β, which float32 cannot work out accurately."""
    return beta * average + weight * sample


@scalar
def blend_square(average: float, sample: float, beta: float, weight: float) -> float:
    """`blend` with the sample's square, which alone might overflow."""
    return blend(average, sample, beta, weight * sample)


@scalar
def total_weight(beta: float, step: Any) -> Any:
    """1 − βᵗ: dividing by it removes the bias of an average that started at zero."""
    return 1.0 - beta ** (1.0 * step)


@scalar
def weight_since(beta: float, since: Any, step: int) -> Any:
    """The share of a corrected average at `step` that comes from the samples after `since`."""
    return total_weight(beta, step - since) / total_weight(beta, max(step, 1))


@scalar
def towards(average: float, sample: float, share: float) -> float:
    """An average, after a sample that makes up `share` of it. The sample may be infinite."""
    if share == 1 or average == sample:
        return sample
    return average + share * (sample - average) if share else average


@scalar
def smooth_over_gaps(x: Any, out: Any, places: range, beta: float, corrected: int) -> None:
    """One series. With the correction, earlier samples age during a gap, as they do in pandas."""
    total, average, result = 0.0 if corrected else 1.0, 0.0, math.nan
    for t in places:
        if abs(x[t]) < math.inf:
            total, average = blend(total, 1.0, beta, 1 - beta), blend(average, x[t], beta, 1 - beta)
            result = average / total
        elif corrected:
            total, average = beta * total, beta * average
        out[t] = result
