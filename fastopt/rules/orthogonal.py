"""Muon: momentum that is made orthogonal, for matrices, and AdamW for everything else."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastopt.rules.definition import Otherwise, Rule
from fastopt.rules.moments import MOMENTS, adam_coefficients, plain_adam
from fastopt.rules.parts import Matrix, Numbers, Products, Slot
from fastopt.smoothing import blend
from fastopt.support.ranges import BelowOne, NonNegative, Range


def muon_coefficients(
    step: int,
    lr: float = 1e-3,
    momentum: NonNegative = 0.95,
    nesterov: bool = True,
    ns_a: float = 3.4445,
    ns_b: float = -4.7750,
    ns_c: float = 2.0315,
    eps: NonNegative = 1e-7,
    ns_steps: Annotated[float, Range(0, 100)] = 5,
    adjust_lr_fn: Literal[None, "original", "match_rms_adamw"] = None,
    use_muon: bool = True,
    adamw_beta1: BelowOne = 0.9,
    adamw_beta2: BelowOne = 0.999,
    adamw_eps: NonNegative = 1e-8,
) -> Numbers:
    ahead = momentum if nesterov else 1.0
    adam = adam_coefficients(
        step, lr, adamw_beta1, adamw_beta2, adamw_eps, False, 0.0, False, False
    )
    return (lr, momentum, 1.0 - momentum, ahead, 1.0 - ahead) + adam  # noqa: RUF005


def muon_momentum(p: float, g: float, state: Numbers, c: Numbers) -> Numbers:
    return (blend(blend(state[0], g, c[1], c[2]), g, c[3], c[4]),)


def orthogonalise(matrix: Any, products: Products, settings: Mapping[str, Any]) -> None:
    """Newton–Schulz steps take every singular value to near 1. Then it is scaled for its shape."""
    rows, columns = matrix.shape
    wide = matrix.T if rows > columns else matrix
    x = products.working(wide)
    x /= products.norm(x).clip(min=settings["eps"])
    for _ in range(int(settings["ns_steps"])):
        factor = products.quadratic(products.gram(x), settings["ns_b"], settings["ns_c"])
        x = products.affine(factor, x, settings["ns_a"])
    wide[...] = x
    if settings["adjust_lr_fn"] == "match_rms_adamw":
        matrix *= 0.2 * math.sqrt(max(rows, columns))
    elif rows > columns:
        matrix *= math.sqrt(rows / columns)


def muon_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    momentum, direction = state
    return p - c[0] * direction, (blend(momentum, g, c[1], c[2]), direction)


def beside_muon(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    return plain_adam(p, g, state, c[5:])


def takes_adamw(settings: Mapping[str, Any], ndim: int) -> bool:
    return ndim != 2 or not settings["use_muon"]


_adamw = Rule(
    "muon",
    muon_coefficients,
    beside_muon,
    MOMENTS,
    overrides={"weight_decay": 0.1, "decoupled_weight_decay": True},
    tuples={
        "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
        "adamw_betas": ("adamw_beta1", "adamw_beta2"),
    },
)
muon = replace(
    _adamw,
    apply=muon_apply,
    slots=(Slot("momentum"), Slot("direction", exact=True)),
    phases=(Matrix(muon_momentum, ("direction",), orthogonalise),),
    otherwise=Otherwise(takes_adamw, _adamw),
)
