"""Adam and its kin, which keep averages of the gradient and of its square."""

import math
from dataclasses import replace

from fastopt.rules.definition import Numbers, Rule, Slot
from fastopt.smoothing import blend, blend_square, total_weight
from fastopt.support.ranges import BelowOne, NonNegative


def adam_coefficients(
    step: int,
    lr: float = 1e-3,
    beta1: BelowOne = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-8,
    amsgrad: bool = False,
    eps_root: NonNegative = 0.0,
    eps_uncorrected: bool = False,
    nesterov: bool = False,
) -> Numbers:
    # Both bias corrections move into the rates and ε, which saves a division for each element.
    total = total_weight(beta2, step)
    root = math.sqrt(total)
    m_rate, g_rate = lr * root / total_weight(beta1, step), 0.0
    if nesterov:
        m_rate, g_rate = lr * root * beta1 / total_weight(beta1, step + 1), m_rate * (1.0 - beta1)
    epsilons = eps_root * total, eps if eps_uncorrected else eps * root
    return (m_rate, g_rate, beta1, 1.0 - beta1, beta2, 1.0 - beta2) + epsilons  # noqa: RUF005


def adam_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """p −= lr·m̂/(√(v̂ + ε₁) + ε₂). AMSGrad divides by the largest v so far; else v_max is v."""
    m_rate, g_rate, beta1, m_weight, beta2, v_weight, eps_root, eps = c
    m, v, v_max = state
    m = blend(m, g, beta1, m_weight)
    v = blend_square(v, g, beta2, v_weight)
    v_max = v_max if v_max > v else v
    return p - (m_rate * m + g_rate * g) / (math.sqrt(v_max + eps_root) + eps), (m, v, v_max)


adam = Rule(
    "adam",
    adam_coefficients,
    adam_apply,
    (Slot("m"), Slot("v", nonnegative=True), Slot("v_max", nonnegative=True, needed_for="amsgrad")),
)
adamw = replace(
    adam, name="adamw", overrides={"weight_decay": 1e-2, "decoupled_weight_decay": True}
)
