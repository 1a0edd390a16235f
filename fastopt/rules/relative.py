"""Rules whose step is in proportion to the size of the tensor's weights."""

import math
from dataclasses import replace
from typing import Annotated, Any

from fastopt.rules.definition import Otherwise, Rule
from fastopt.rules.moments import MOMENTS, adam_coefficients, plain_adam
from fastopt.rules.parts import Mean, Numbers, Slot, Tensor
from fastopt.smoothing import blend_square
from fastopt.support.ranges import NON_NEGATIVE, BelowOne, NonNegative, Range
from fastopt.support.scalar import scalar


def lamb_coefficients(
    step: int,
    tensor: Tensor,
    lr: float = 1e-3,
    beta1: BelowOne = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-6,
) -> Numbers:
    p_square, u_square = tensor.means
    trust = 1.0 if p_square == 0 or u_square == 0 else math.sqrt(p_square / u_square)
    adam = adam_coefficients(step, 1.0, beta1, beta2, eps, False, 0.0, False, False)
    return (lr * trust, -tensor.decay) + adam  # noqa: RUF005


@scalar
def lamb_direction(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """u = −decay·p − m̂/(√v̂ + ε)"""
    return plain_adam(c[1] * p, g, state, c[2:])


def lamb_squares(p: float, g: float, state: Numbers, c: Numbers) -> Numbers:
    u = lamb_direction(p, g, state, c)[0]
    return p * p, u * u


def lamb_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """p += lr·u·‖p‖/‖u‖"""
    u, state = lamb_direction(p, g, state, c)
    return p + c[0] * u, state


lamb = Rule(
    "lamb",
    lamb_coefficients,
    lamb_apply,
    MOMENTS,
    overrides={"decoupled_weight_decay": True},
    phases=(Mean(lamb_squares, ("p_square", "u_square")),),
    decays_itself=True,
)


def adafactor_coefficients(
    step: int,
    tensor: Tensor,
    lr: float = 1e-2,
    beta2_decay: Annotated[float, Range(-math.inf, 0, closed=True)] = -0.8,
    eps1: Annotated[Any, NON_NEGATIVE] = None,
    eps2: NonNegative = 1e-3,
    d: Annotated[float, Range(1)] = 1.0,
) -> Numbers:
    """The rate is relative to the weights' root mean square, and u's is cut down to d."""
    p_square, u_square = tensor.means
    weight, floor = (1.0 * step) ** beta2_decay, eps1 if eps1 >= 0 else tensor.precision
    rate = max(eps2, math.sqrt(p_square)) * min(lr, 1.0 / math.sqrt(1.0 * step))
    excess = math.sqrt(u_square) / d
    return rate / (1.0 if excess < 1 else excess), 1.0 - weight, weight, floor, floor * floor


@scalar
def _scaled(g: float, variance: float, c: Numbers) -> float:
    return g / math.sqrt(c[4] if variance < c[4] else variance)


@scalar
def _factored(g: float, state: Numbers, c: Numbers) -> float:
    """u = g/√v, where v = row·column/(the mean of the rows)."""
    row, column, level = state
    return _scaled(g, row * column / (c[3] if level < c[3] else level), c)


def adafactor_rows(p: float, g: float, state: Numbers, c: Numbers) -> Numbers:
    return (blend_square(state[0], g, c[1], c[2]),)


def adafactor_columns(p: float, g: float, state: Numbers, c: Numbers) -> Numbers:
    return blend_square(state[1], g, c[1], c[2]), state[0]


def adafactor_squares(p: float, g: float, state: Numbers, c: Numbers) -> Numbers:
    u = _factored(g, state, c)
    return p * p, u * u


def adafactor_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    return p - c[0] * _factored(g, state, c), state


def unfactored_squares(p: float, g: float, state: Numbers, c: Numbers) -> Numbers:
    u = _scaled(g, blend_square(state[0], g, c[1], c[2]), c)
    return p * p, u * u


def unfactored_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    v = blend_square(state[0], g, c[1], c[2])
    return p - c[0] * _scaled(g, v, c), (v,)


def is_vector(settings: Any, ndim: int) -> bool:
    return ndim < 2


_SQUARES = "p_square", "u_square"
_unfactored = Rule(
    "adafactor",
    adafactor_coefficients,
    unfactored_apply,
    (Slot("v", nonnegative=True),),
    overrides={"decoupled_weight_decay": True},
    phases=(Mean(unfactored_squares, _SQUARES),),
    tuples={"eps": ("eps1", "eps2")},
)
adafactor = replace(
    _unfactored,
    apply=adafactor_apply,
    slots=(Slot("row", per="row"), Slot("column", per="column"), Slot("level", per="column")),
    phases=(
        Mean(adafactor_rows, ("row",)),
        Mean(adafactor_columns, ("column", "level")),
        Mean(adafactor_squares, _SQUARES),
    ),
    otherwise=Otherwise(is_vector, _unfactored),
)
