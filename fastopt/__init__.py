"""Mini-batch gradient descent with fused kernels and memory-mapped data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastopt import rules, schedules
    from fastopt.clip import Clip
    from fastopt.data.dataset import Dataset
    from fastopt.data.loader import Loader
    from fastopt.data.table.convert import convert as convert
    from fastopt.functional import init_state, update
    from fastopt.kernels._pool import get_num_threads, set_num_threads
    from fastopt.optimizer import Optimizer
    from fastopt.optimizers import SGD, Adagrad, Adam, AdamW, Lion, Momentum, RMSprop
    from fastopt.smoothing import ewma
    from fastopt.train.errors import DataError, DivergenceError
    from fastopt.train.history import History
    from fastopt.train.loop import fit
    from fastopt.train.model import MLP

# `convert` is left out, so that `from fastopt import *` needs no extra.
__all__ = [
    "MLP",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Clip",
    "DataError",
    "Dataset",
    "DivergenceError",
    "History",
    "Lion",
    "Loader",
    "Momentum",
    "Optimizer",
    "RMSprop",
    "ewma",
    "fit",
    "get_num_threads",
    "init_state",
    "rules",
    "schedules",
    "set_num_threads",
    "update",
]

# Names load on first use: a data worker or `fastopt --help` need not wait for Numba.
_HOMES = {
    "data.dataset": ("Dataset",),
    "data.loader": ("Loader",),
    "data.table.convert": ("convert",),
    "functional": ("init_state", "update"),
    "clip": ("Clip",),
    "kernels._pool": ("get_num_threads", "set_num_threads"),
    "optimizer": ("Optimizer",),
    "optimizers": ("SGD", "Adagrad", "Adam", "AdamW", "Lion", "Momentum", "RMSprop"),
    "smoothing": ("ewma",),
    "train.errors": ("DataError", "DivergenceError"),
    "train.history": ("History",),
    "train.loop": ("fit",),
    "train.model": ("MLP",),
}


def __getattr__(name: str) -> Any:
    if name in ("rules", "schedules"):
        with import_module("fastopt.locks").first_use:
            return import_module(f"fastopt.{name}")
    for home, names in _HOMES.items():
        if name in names:
            with import_module("fastopt.locks").first_use:
                globals()[name] = getattr(import_module(f"fastopt.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'fastopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
