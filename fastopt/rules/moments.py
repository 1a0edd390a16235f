"""Adam and its kin, which keep averages of the gradient and of its square."""

import math
from dataclasses import replace
from typing import Annotated

from fastopt.rules.definition import Rule
from fastopt.rules.parts import Numbers, Slot, Tensor
from fastopt.smoothing import blend, blend_square, total_weight
from fastopt.support.ranges import BelowOne, NonNegative, Range
from fastopt.support.scalar import scalar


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

MOMENTS = adam.slots[:2]


@scalar
def plain_adam(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """Without AMSGrad's slot."""
    p, state = adam_apply(p, g, (state[0], state[1], -state[1]), c)  # −v never exceeds v
    return p, state[:2]


def nadam_coefficients(
    step: int,
    tensor: Tensor,
    lr: float = 2e-3,
    beta1: BelowOne = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-8,
    momentum_decay: NonNegative = 4e-3,
) -> Numbers:
    """Adam's, with Dozat's rising momentum μ in the rates of m and g."""
    mu = beta1 * (1.0 - 0.5 * 0.96 ** (step * momentum_decay))
    mu_next = beta1 * (1.0 - 0.5 * 0.96 ** ((step + 1) * momentum_decay))
    product = mu if step == 1 else mu * tensor.carried[0]
    rate = lr * math.sqrt(total_weight(beta2, step))
    rates = rate * mu_next / (1.0 - product * mu_next), rate * (1.0 - mu) / (1.0 - product)
    rest = adam_coefficients(step, lr, beta1, beta2, eps, False, 0.0, False, False)[2:]
    return rates + rest + (product,)


nadam = Rule("nadam", nadam_coefficients, plain_adam, MOMENTS, carried=("mu_product",))


def radam_coefficients(
    step: int,
    lr: float = 1e-3,
    beta1: BelowOne = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0.0,
    eps_uncorrected: bool = True,
    nesterov: bool = False,
    threshold: Annotated[float, Range(4)] = 5.0,
) -> Numbers:
    """Adam's at a rectified rate, once v averages over more than `threshold` steps' worth."""
    limit, total = 2.0 / (1.0 - beta2) - 1.0, total_weight(beta2, step)
    length = limit - 2.0 * step * (1.0 - total) / total
    adaptive = length > threshold
    if adaptive:
        lr *= math.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
    else:
        lr /= math.sqrt(total)  # which takes v's correction out of the rates again
    own = adam_coefficients(step, lr, beta1, beta2, eps, False, eps_root, eps_uncorrected, nesterov)
    return own + (1.0 if adaptive else 0.0,)  # noqa: RUF005


def radam_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """Adam, or in the first few steps p −= lr·m̂."""
    adapted, state = plain_adam(p, g, state, c[:-1])
    return adapted if c[-1] else p - (c[0] * state[0] + c[1] * g), state


radam = Rule("radam", radam_coefficients, radam_apply, MOMENTS)


def adamax_coefficients(
    step: int,
    lr: float = 2e-3,
    beta1: BelowOne = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-8,
) -> Numbers:
    return lr / total_weight(beta1, step), beta1, 1.0 - beta1, beta2, eps


def adamax_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """u = max(β₂·u, |g| + ε);  p −= lr·m̂/u"""
    rate, beta1, weight, beta2, eps = c
    m, faded, size = blend(state[0], g, beta1, weight), beta2 * state[1], abs(g) + eps
    u = faded if faded > size else size
    return p - rate * m / u, (m, u)


adamax = Rule("adamax", adamax_coefficients, adamax_apply, (Slot("m"), Slot("u", nonnegative=True)))
