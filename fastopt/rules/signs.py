"""Rules that step by a sign."""

from typing import Annotated

from fastopt.rules.definition import Rule
from fastopt.rules.parts import Numbers, Slot
from fastopt.smoothing import blend
from fastopt.support.ranges import BelowOne, NonNegative, OpenUnit, Positive, Range
from fastopt.support.scalar import scalar


@scalar
def signed(size: float, x: float) -> float:
    """size·sign(x). Zero and NaN stay what they are."""
    return size if x > 0 else -size if x < 0 else x


def lion_coefficients(
    step: int, lr: float = 1e-4, beta1: BelowOne = 0.9, beta2: BelowOne = 0.99
) -> Numbers:
    return lr, beta1, 1.0 - beta1, beta2, 1.0 - beta2


def lion_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """p −= lr·sign(β₁·m + (1−β₁)·g);  m = β₂·m + (1−β₂)·g"""
    lr, beta1, weight1, beta2, weight2 = c
    mix = blend(state[0], g, beta1, weight1)
    return p - signed(lr, mix), (blend(state[0], g, beta2, weight2),)


lion = Rule(
    "lion", lion_coefficients, lion_apply, (Slot("m"),), overrides={"decoupled_weight_decay": True}
)


def rprop_coefficients(
    step: int,
    lr: float = 1e-2,
    eta_minus: OpenUnit = 0.5,
    eta_plus: Annotated[float, Range(1, strict=True)] = 1.2,
    min_step: NonNegative = 1e-6,
    max_step: Positive = 50.0,
) -> Numbers:
    return lr, eta_minus, eta_plus, max(min_step, 1e-37), max_step, 0.0  # a size of 0 means "new"


def rprop_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """Each element's step starts at lr, grows while g keeps its sign, and shrinks when it turns."""
    lr, eta_minus, eta_plus, smallest, largest, zero = c
    agreement, size = signed(state[0], g), state[1] if state[1] else lr
    size = eta_plus * size if agreement > 0 else eta_minus * size if agreement < 0 else size
    size = smallest if size < smallest else size
    size = largest if size > largest else size
    g = zero if agreement < 0 else g
    return p - signed(size, g), (g, size)


rprop = Rule(
    "rprop",
    rprop_coefficients,
    rprop_apply,
    (Slot("previous"), Slot("size", nonnegative=True, exact=True)),
    tuples={"etas": ("eta_minus", "eta_plus"), "step_sizes": ("min_step", "max_step")},
)
