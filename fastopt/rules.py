"""The update rules, simplest first. This is the only place where their mathematics is written.

An `apply` function holds no number literals: one would turn float32 arithmetic into float64.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from fastopt.averaging import blend, total_weight
from fastopt.ranges import BelowOne, NonNegative, UpToOne
from fastopt.rule import Numbers, Rule, Slot
from fastopt.scalar import scalar

__all__ = [
    "BelowOne",
    "NonNegative",
    "Rule",
    "Slot",
    "UpToOne",
    "adam",
    "adamw",
    "momentum",
    "rmsprop",
    "scalar",
    "sgd",
]


def descend(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """v = μ·v + a·g;  p −= b·v + c·g. The last term is Nesterov's look-ahead."""
    mu, gain, v_rate, g_rate = c
    v = blend(state[0], g, mu, gain)
    return p - (v_rate * v + g_rate * g), (v,)


def sgd_coefficients(
    step: int,
    lr: float = 1e-3,
    momentum: NonNegative = 0.0,
    dampening: UpToOne = 0.0,
    nesterov: bool = False,
) -> Numbers:
    gain = 1.0 if step == 1 or momentum == 0 else 1.0 - dampening
    return (momentum, gain, lr * momentum, lr) if nesterov else (momentum, gain, lr, 0.0)


def check_nesterov(settings: Mapping[str, float]) -> None:
    if settings["nesterov"] and (settings["momentum"] == 0 or settings["dampening"] != 0):
        raise ValueError("nesterov requires a momentum above 0 and a dampening of 0")


def momentum_coefficients(step: int, lr: float = 1e-3, momentum: BelowOne = 0.9) -> Numbers:
    return momentum, 1.0 - momentum, lr, 0.0


sgd = Rule("sgd", sgd_coefficients, descend, (Slot("v", needed_for="momentum"),), check_nesterov)
momentum = Rule("momentum", momentum_coefficients, descend, (Slot("v"),))


def rmsprop_coefficients(
    step: int,
    lr: float = 1e-2,
    alpha: UpToOne = 0.99,
    eps: NonNegative = 1e-8,
    momentum: NonNegative = 0.0,
    centered: bool = False,
) -> Numbers:
    return lr, alpha, 1.0 - alpha, 1.0 - alpha if centered else 0.0, eps, momentum


def rmsprop_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """s = α·s + (1−α)·g²;  v = μ·v + g/(√(s − m²) + ε);  p −= lr·v. Uncentred, m is zero."""
    lr, alpha, s_weight, m_weight, eps, mu = c
    s, m, v = state
    s = blend(s, g * g, alpha, s_weight)
    m = blend(m, g, alpha, m_weight)
    variance = s - min(s, m * m)  # rounding must not take it below zero
    v = mu * v + g / (math.sqrt(variance) + eps)
    return p - lr * v, (s, m, v)


rmsprop = Rule(
    "rmsprop",
    rmsprop_coefficients,
    rmsprop_apply,
    (
        Slot("s", nonnegative=True),
        Slot("m", needed_for="centered"),
        Slot("v", needed_for="momentum"),
    ),
)


def adam_coefficients(
    step: int,
    lr: float = 1e-3,
    beta1: BelowOne = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-8,
    amsgrad: bool = False,
) -> Numbers:
    # Both bias corrections move into the rate and ε, which saves a division for each element.
    root = math.sqrt(total_weight(beta2, step))
    rate = lr * root / total_weight(beta1, step)
    return rate, beta1, 1.0 - beta1, beta2, 1.0 - beta2, eps * root


def adam_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """p −= lr·m̂/(√v̂ + ε). AMSGrad divides by the largest v so far; otherwise v_max is v."""
    rate, beta1, m_weight, beta2, v_weight, eps = c
    m, v, v_max = state
    m = blend(m, g, beta1, m_weight)
    v = blend(v, g * g, beta2, v_weight)
    v_max = v_max if v_max > v else v
    return p - rate * m / (math.sqrt(v_max) + eps), (m, v, v_max)


adam = Rule(
    "adam",
    adam_coefficients,
    adam_apply,
    (Slot("m"), Slot("v", nonnegative=True), Slot("v_max", nonnegative=True, needed_for="amsgrad")),
)
adamw = replace(
    adam, name="adamw", overrides={"weight_decay": 1e-2, "decoupled_weight_decay": True}
)
