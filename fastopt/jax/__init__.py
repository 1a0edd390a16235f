"""Optax's optimizers, with its arguments and results, as fused steps on the CPU.

>>> import jax.numpy as jnp
>>> optimizer, params = adam(0.5), {"w": jnp.ones(2)}
>>> params, state = optimizer.step(params, {"w": jnp.array([1.0, -1.0])}, optimizer.init(params))
>>> params["w"].tolist()
[0.5, 1.5]
"""

from typing import Any

from fastopt import rules
from fastopt.jax.optimizer import Optimizer, State
from fastopt.rules.definition import dtype_name

__all__ = ["Optimizer", "State", "adam", "adamw", "rmsprop", "sgd"]


def _momentum(momentum: float | None, nesterov: bool) -> dict[str, Any]:
    return {"momentum": momentum or 0.0, "nesterov": bool(nesterov and momentum)}


def sgd(
    learning_rate: Any,
    momentum: float | None = None,
    nesterov: bool = False,
    accumulator_dtype: Any = None,
) -> Optimizer:
    settings = _momentum(momentum, nesterov) | {"state_dtype": _full_or_bfloat16(accumulator_dtype)}
    return Optimizer(rules.sgd, learning_rate, settings, counted=False)


def _full_or_bfloat16(dtype: Any) -> Any:
    if dtype is not None and dtype_name(dtype) not in ("float32", "bfloat16"):
        raise ValueError(f"accumulator_dtype must be float32 or bfloat16, got {dtype}")
    return dtype


def rmsprop(
    learning_rate: Any,
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: float | None = None,
    nesterov: bool = False,
    bias_correction: bool = False,
) -> Optimizer:
    settings = {"alpha": decay, "centered": centered, "bias_correction": bias_correction}
    settings |= {"eps": 0.0, "eps_root": eps} if eps_in_sqrt else {"eps": eps}
    settings |= _momentum(momentum, nesterov) | {"lr_inside": True}
    return Optimizer(
        rules.rmsprop,
        learning_rate,
        settings,
        initial={"s": initial_scale},
        counted=bias_correction,
    )


def adam(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> Optimizer:
    return adamw(learning_rate, b1, b2, eps, eps_root, mu_dtype, 0.0, nesterov=nesterov)


def adamw(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    weight_decay: float = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
) -> Optimizer:
    if mu_dtype is not None and dtype_name(mu_dtype) != "float32":
        raise ValueError(f"mu_dtype={mu_dtype} is not supported: both moments are at least float32")
    settings = {"betas": (b1, b2), "eps": eps, "eps_root": eps_root, "nesterov": nesterov}
    return Optimizer(rules.adamw, learning_rate, settings | {"weight_decay": weight_decay}, mask)
