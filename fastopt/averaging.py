"""The exponentially weighted average that the rules and `ewma` share."""

from fastopt.scalar import scalar


@scalar
def blend(average: float, sample: float, beta: float, weight: float) -> float:
    """One step of the average. `weight` is 1 − β, which float32 cannot work out accurately."""
    return beta * average + weight * sample


@scalar
def blend_square(average: float, sample: float, beta: float, weight: float) -> float:
    """`blend` with the sample's square, which alone might overflow."""
    return blend(average, sample, beta, weight * sample)


@scalar
def total_weight(beta: float, step: int) -> float:
    """1 − βᵗ: dividing by it removes the bias of an average that started at zero."""
    return 1.0 - beta ** float(step)
