"""Rules that divide each element's step by the size of its gradients."""

import math

from fastopt.rules.definition import Rule
from fastopt.rules.descent import descend, descent
from fastopt.rules.parts import Numbers, Slot
from fastopt.smoothing import blend, blend_square, total_weight
from fastopt.support.ranges import NonNegative, UpToOne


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


def adadelta_coefficients(
    step: int, lr: float = 1.0, rho: UpToOne = 0.9, eps: NonNegative = 1e-6
) -> Numbers:
    return lr, rho, 1.0 - rho, eps


def adadelta_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """Δ = g·√(u + ε)/√(s + ε), where s averages g² and u averages Δ²;  p −= lr·Δ"""
    lr, rho, weight, eps = c
    s = blend_square(state[0], g, rho, weight)
    delta = g * math.sqrt((state[1] + eps) / (s + eps))
    return p - lr * delta, (s, blend_square(state[1], delta, rho, weight))


adadelta = Rule(
    "adadelta",
    adadelta_coefficients,
    adadelta_apply,
    (Slot("s", nonnegative=True), Slot("u", nonnegative=True)),
)
