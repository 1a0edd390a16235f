"""Plain descent, and descent with momentum."""

from collections.abc import Mapping

from fastopt.rules.definition import Rule
from fastopt.rules.parts import Numbers, Slot
from fastopt.smoothing import blend
from fastopt.support.ranges import BelowOne, NonNegative, UpToOne
from fastopt.support.scalar import scalar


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
