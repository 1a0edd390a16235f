"""The update rules, simplest first. This is the only place where their mathematics is written.

An `apply` function does no arithmetic with literals, which would turn float32 into float64.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from fastopt.averaging import blend, blend_square, total_weight
from fastopt.ranges import BelowOne, NonNegative, UpToOne
from fastopt.rule import Numbers, Rule, Slot
from fastopt.scalar import scalar

__all__ = [
    "BelowOne",
    "NonNegative",
    "Rule",
    "Slot",
    "UpToOne",
    "adagrad",
    "adam",
    "adamw",
    "lion",
    "momentum",
    "rmsprop",
    "scalar",
    "sgd",
]


@scalar
def descend(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """v = μ·v + a·g;  p −= b·v + c·g. The last term is Nesterov's look-ahead."""
    mu, gain, v_rate, g_rate = c
    v = blend(state[0], g, mu, gain)
    return p - (v_rate * v + g_rate * g), (v,)


@scalar
def descent(lr: float, mu: float, gain: float, nesterov: bool, lr_inside: bool) -> Numbers:
    """Coefficients for `descend`. Where the rate goes matters only once it changes."""
    inner, outer = (lr, 1.0) if lr_inside else (1.0, lr)
    return mu, gain * inner, outer * mu if nesterov else outer, lr if nesterov else 0.0


def sgd_coefficients(
    step: int,
    lr: float = 1e-3,
    momentum: NonNegative = 0.0,
    dampening: UpToOne = 0.0,
    nesterov: bool = False,
    lr_inside: bool = False,
) -> Numbers:
    gain = 1.0 if step == 1 or momentum == 0 else 1.0 - dampening
    return descent(lr, momentum, gain, nesterov, lr_inside)


def check_nesterov(settings: Mapping[str, float]) -> None:
    if settings["nesterov"] and (settings["momentum"] == 0 or settings["dampening"] != 0):
        raise ValueError("nesterov requires a momentum above 0 and a dampening of 0")


def momentum_coefficients(step: int, lr: float = 1e-3, momentum: BelowOne = 0.9) -> Numbers:
    return descent(lr, momentum, 1.0 - momentum, False, False)


sgd = Rule("sgd", sgd_coefficients, descend, (Slot("v", needed_for="momentum"),), check_nesterov)
momentum = Rule("momentum", momentum_coefficients, descend, (Slot("v"),))


def adagrad_coefficients(
    step: int,
    lr: float = 1e-2,
    lr_decay: NonNegative = 0.0,
    initial_accumulator_value: NonNegative = 0.0,
    eps: NonNegative = 1e-10,
) -> Numbers:
    return lr / (1 + (step - 1) * lr_decay), initial_accumulator_value, eps


def adagrad_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """s += g²;  p −= lr·g/(√s + ε)"""
    lr, initial, eps = c
    s = (initial if state[0] < initial else state[0]) + g * g
    return p - lr * g / (math.sqrt(s) + eps), (s,)


adagrad = Rule("adagrad", adagrad_coefficients, adagrad_apply, (Slot("s", nonnegative=True),))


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


def rmsprop_coefficients(
    step: int,
    lr: float = 1e-2,
    alpha: UpToOne = 0.99,
    eps: NonNegative = 1e-8,
    momentum: NonNegative = 0.0,
    centered: bool = False,
    eps_root: NonNegative = 0.0,
    bias_correction: bool = False,
    nesterov: bool = False,
    lr_inside: bool = False,
) -> Numbers:
    m_weight = 1.0 - alpha if centered else 0.0
    total = total_weight(alpha, step) if bias_correction and alpha < 1 else 1.0
    least = 0.0 if bias_correction else alpha * m_weight
    own = alpha, 1.0 - alpha, m_weight, 1.0 / total, least, eps_root, eps
    return own + descent(lr, momentum, 1.0, nesterov, lr_inside)


def rmsprop_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """s = α·s + (1−α)·g², then descend along g/(√(s − m² + ε₁) + ε₂). Uncentred, m is zero."""
    alpha, s_weight, m_weight, correction, least, eps_root, eps = c[:7]
    s, m, v = state
    # The variance is at least its newest term; rounding in s and m must not take it lower.
    floor = least * (g - m) * (g - m)
    s, m = blend_square(s, g, alpha, s_weight), blend(m, g, alpha, m_weight)
    variance = correction * (s - correction * m * m)
    root = math.sqrt((floor if variance < floor else variance) + eps_root)
    p, (v,) = descend(p, g / (root + eps), (v,), c[7:])
    return p, (s, m, v)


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
