"""Learning-rate schedules: functions from the number of steps already taken to a rate.

A schedule's epoch is `steps // every`, so the first epoch runs at `lr`. Pass `every=len(loader)`
to decay once an epoch. The schedules made here can be pickled.
"""

import math
from collections.abc import Callable
from functools import partial

from fastopt.support.ranges import NON_NEGATIVE, UP_TO_ONE, whole

Schedule = Callable[[int], float]


def _by_epoch(curve: Callable[..., float], lr: float, every: int, *shape: float) -> Schedule:
    return partial(curve, NON_NEGATIVE.check("lr", lr), whole("every", every, 1), *shape)


def _inverse_time(lr: float, every: int, decay_rate: float, steps: int) -> float:
    return lr / (1 + decay_rate * (steps // every))


def inverse_time(lr: float, decay_rate: float = 1.0, every: int = 1) -> Schedule:
    """lr / (1 + decay_rate·epoch)

    Args:
        lr: The first rate.
        decay_rate: How fast it falls.
        every: The steps in an epoch, such as `len(loader)`.

    Examples:
        >>> [round(inverse_time(0.2, every=10)(steps), 4) for steps in (9, 10, 20, 30)]
        [0.2, 0.1, 0.0667, 0.05]
    """
    return _by_epoch(_inverse_time, lr, every, NON_NEGATIVE.check("decay_rate", decay_rate))


def _exponential(lr: float, every: int, rate: float, steps: int) -> float:
    return lr * rate ** (steps // every)


def exponential(lr: float, decay_rate: float = 0.95, every: int = 1) -> Schedule:
    """lr · decay_rate^epoch

    Args:
        lr: The first rate.
        decay_rate: The factor for each epoch.
        every: The steps in an epoch, such as `len(loader)`.
    """
    return _by_epoch(_exponential, lr, every, UP_TO_ONE.check("decay_rate", decay_rate))


def _inverse_sqrt(lr: float, every: int, steps: int) -> float:
    return lr / math.sqrt(steps // every + 1)


def inverse_sqrt(lr: float, every: int = 1) -> Schedule:
    """lr / √(epoch + 1)

    Args:
        lr: The first rate.
        every: The steps in an epoch, such as `len(loader)`.
    """
    return _by_epoch(_inverse_sqrt, lr, every)


def staircase(lr: float, decay_rate: float = 0.5, *, epochs: int, every: int = 1) -> Schedule:
    """Multiplies the rate by `decay_rate` after each `epochs` epochs.

    Args:
        lr: The first rate.
        decay_rate: The factor for each stair.
        epochs: The length of a stair.
        every: The steps in an epoch, such as `len(loader)`.
    """
    return exponential(lr, decay_rate, whole("epochs", epochs, 1) * whole("every", every, 1))


def _cosine(lr: float, every: int, epochs: int, final_lr: float, steps: int) -> float:
    progress = min(steps // every / epochs, 1.0)
    return final_lr + (lr - final_lr) * (1 + math.cos(math.pi * progress)) / 2


def cosine(lr: float, epochs: int, final_lr: float = 0.0, every: int = 1) -> Schedule:
    """Half a cosine from `lr` to `final_lr`.

    Loshchilov and Hutter (2017), [SGDR: Stochastic Gradient Descent with Warm
    Restarts](https://arxiv.org/abs/1608.03983).

    Args:
        lr: The first rate.
        epochs: How long it falls.
        final_lr: The rate from then on.
        every: The steps in an epoch, such as `len(loader)`.
    """
    shape = whole("epochs", epochs, 1), NON_NEGATIVE.check("final_lr", final_lr)
    return _by_epoch(_cosine, lr, every, *shape)


def _warmup(schedule: Schedule, length: int, steps: int) -> float:
    return schedule(0) * (steps + 1) / length if steps < length else schedule(steps - length)


def warmup(schedule: Schedule | float, steps: int) -> Schedule:
    """Rise linearly to the first rate of a schedule, then start it.

    Args:
        schedule: A schedule, or a constant rate.
        steps: How long the rise takes.

    Examples:
        >>> [warmup(1.0, steps=4)(steps) for steps in range(5)]
        [0.25, 0.5, 0.75, 1.0, 1.0]
    """
    after = schedule if callable(schedule) else exponential(schedule, 1.0)
    return partial(_warmup, after, whole("steps", steps, 0))


# By the names under which checkpoints store them.
CURVES: dict[str, Callable[..., float]] = {
    curve.__name__.lstrip("_"): curve
    for curve in (_inverse_time, _exponential, _inverse_sqrt, _cosine, _warmup)
}
