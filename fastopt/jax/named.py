"""The named optimizers. Beside Optax's arguments, each takes three of `fastopt.Optimizer`'s.

Signatures are written out, because `optax.inject_hyperparams` reads them.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fastopt import rules
from fastopt.jax.optimizer import Optimizer, varies
from fastopt.rules.definition import Rule, dtype_name

_RENAMED = {"b1": "beta1", "b2": "beta2", "min_step_size": "min_step", "max_step_size": "max_step"}


def _made(rule: Rule, arguments: Mapping[str, Any], own: Any = (), **options: Any) -> Optimizer:
    """Arguments that name a setting of the rule are passed on; `own` adds to them."""
    if arguments.get("mu_dtype") is not None and dtype_name(arguments["mu_dtype"]) != "float32":
        raise ValueError(
            f"mu_dtype={arguments['mu_dtype']} is not supported: state_dtype narrows all the state"
        )
    named = {_RENAMED.get(name, name): value for name, value in arguments.items()}
    settings = {k: value for k, value in named.items() if k in (*rule.defaults, "clip_norm")}
    mask = named.get("mask", named.get("weight_decay_mask"))
    return Optimizer(rule, named["learning_rate"], settings | dict(own), mask, **options)


def _momentum(momentum: Any, nesterov: bool) -> dict[str, Any]:
    moves = varies(momentum) or bool(momentum)
    return {"momentum": momentum if moves else 0.0, "nesterov": bool(nesterov and moves)}


def sgd(
    learning_rate: Any,
    momentum: float | None = None,
    nesterov: bool = False,
    accumulator_dtype: Any = None,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.sgd`, by the rule of [`fastopt.SGD`][]."""
    if accumulator_dtype is not None:
        if dtype_name(accumulator_dtype) not in ("float32", "bfloat16"):
            raise ValueError(
                f"accumulator_dtype must be float32 or bfloat16, got {accumulator_dtype}"
            )
        state_dtype = state_dtype or accumulator_dtype
    return _made(rules.sgd, locals(), _momentum(momentum, nesterov), counted=False)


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
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.rmsprop`, by the rule of [`fastopt.RMSprop`][]."""
    own = _momentum(momentum, nesterov) | {"alpha": decay, "lr_inside": True}
    own |= {"eps": 0.0, "eps_root": eps} if eps_in_sqrt else {}
    return _made(
        rules.rmsprop, locals(), own, initial={"s": initial_scale}, counted=bias_correction
    )


def adagrad(
    learning_rate: Any,
    initial_accumulator_value: float = 0.1,
    eps: float = 1e-7,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    # An ε inside the root is only a larger start. The least one keeps 0/0 away.
    """`optax.adagrad`, by the rule of [`fastopt.Adagrad`][]."""
    own = {"initial_accumulator_value": initial_accumulator_value + eps, "eps": 1e-30}
    return _made(rules.adagrad, locals(), own, counted=False)


def adadelta(
    learning_rate: Any = None,
    rho: float = 0.9,
    eps: float = 1e-6,
    weight_decay: float = 0.0,
    weight_decay_mask: Any = None,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """As in Optax, with no rate it points uphill, for a later link of a chain to scale."""
    learning_rate = (lambda count: -1.0) if learning_rate is None else learning_rate
    return _made(rules.adadelta, locals(), counted=False)


def adam(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.adam`, by the rule of [`fastopt.Adam`][]."""
    return _made(rules.adam, locals())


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
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.adamw`, by the rule of [`fastopt.AdamW`][]."""
    return _made(rules.adamw, locals())


nadam, nadamw = partial(adam, nesterov=True), partial(adamw, nesterov=True)


def radam(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    threshold: float = 5.0,
    *,
    nesterov: bool = False,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.radam`, by the rule of [`fastopt.RAdam`][]."""
    return _made(rules.radam, locals(), {"eps_uncorrected": False})


def adamax(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.adamax`, by the rule of [`fastopt.Adamax`][]."""
    return _made(rules.adamax, locals())


def adamaxw(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 1e-4,
    mask: Any = None,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.adamaxw`, by the rule of [`fastopt.Adamax`][]."""
    return _made(rules.adamax, locals(), {"decoupled_weight_decay": True})


def lion(
    learning_rate: Any,
    b1: float = 0.9,
    b2: float = 0.99,
    mu_dtype: Any = None,
    weight_decay: float = 1e-3,
    mask: Any = None,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """`optax.lion`, by the rule of [`fastopt.Lion`][]."""
    return _made(rules.lion, locals())


def rprop(
    learning_rate: Any,
    eta_minus: float = 0.5,
    eta_plus: float = 1.2,
    min_step_size: float = 1e-6,
    max_step_size: float = 50.0,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """As in the paper and in torch. Optax 0.2 takes each step one call later."""
    return _made(rules.rprop, locals(), counted=False)


def asgd(
    learning_rate: Any,
    lambd: float = 1e-4,
    alpha: float = 0.75,
    t0: float = 1e6,
    weight_decay: float = 0.0,
    mask: Any = None,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """See [`fastopt.ASGD`][]."""
    return _made(rules.asgd, locals())


def schedule_free_adamw(
    learning_rate: Any = 0.0025,
    warmup_steps: int = 0,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    weight_lr_power: float = 2.0,
    mask: Any = None,
    *,
    clip_norm: Any = None,
    ema: Any = None,
    state_dtype: Any = None,
) -> Optimizer:
    """See [`fastopt.ScheduleFreeAdamW`][]."""
    return _made(rules.schedule_free_adamw, locals())
