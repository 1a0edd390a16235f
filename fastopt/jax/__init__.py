"""Optax's optimizers, with its arguments and results, as fused steps on the CPU.

>>> import jax.numpy as jnp
>>> optimizer, params = adam(0.5), {"w": jnp.ones(2)}
>>> params, state = optimizer.step(params, {"w": jnp.array([1.0, -1.0])}, optimizer.init(params))
>>> params["w"].tolist()
[0.5, 1.5]
"""

from fastopt.jax.named import (
    adadelta,
    adagrad,
    adam,
    adamax,
    adamaxw,
    adamw,
    asgd,
    lion,
    nadam,
    nadamw,
    radam,
    rmsprop,
    rprop,
    schedule_free_adamw,
    sgd,
)
from fastopt.jax.optimizer import Optimizer, State

__all__ = [
    "Optimizer",
    "State",
    "adadelta",
    "adagrad",
    "adam",
    "adamax",
    "adamaxw",
    "adamw",
    "asgd",
    "lion",
    "nadam",
    "nadamw",
    "radam",
    "rmsprop",
    "rprop",
    "schedule_free_adamw",
    "sgd",
]
