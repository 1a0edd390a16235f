"""Rules that step by a sign."""

from fastopt.rules.definition import Numbers, Rule, Slot
from fastopt.smoothing import blend
from fastopt.support.ranges import BelowOne


def lion_coefficients(
    step: int, lr: float = 1e-4, beta1: BelowOne = 0.9, beta2: BelowOne = 0.99
) -> Numbers:
    return lr, beta1, 1.0 - beta1, beta2, 1.0 - beta2


def lion_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """p −= lr·sign(β₁·m + (1−β₁)·g);  m = β₂·m + (1−β₂)·g"""
    lr, beta1, weight1, beta2, weight2 = c
    mix = blend(state[0], g, beta1, weight1)
    move = lr if mix > 0 else -lr if mix < 0 else mix  # zero and NaN stay what they are
    return p - move, (blend(state[0], g, beta2, weight2),)


lion = Rule(
    "lion", lion_coefficients, lion_apply, (Slot("m"),), overrides={"decoupled_weight_decay": True}
)
