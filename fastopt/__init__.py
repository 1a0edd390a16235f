"""Mini-batch gradient descent with fused kernels and memory-mapped data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastopt.support import locks, moved, services

if TYPE_CHECKING:
    from fastopt import rules, schedules
    from fastopt.data.dataset import Dataset
    from fastopt.data.loader import Loader
    from fastopt.kernels.ewma import ewma
    from fastopt.kernels.update.rows import Rows
    from fastopt.models import losses
    from fastopt.models.activation import Activation
    from fastopt.models.errors import DataError
    from fastopt.models.loss import Loss
    from fastopt.models.mlp import MLP
    from fastopt.optim.clip import Clip
    from fastopt.optim.functional import init_state, update
    from fastopt.optim.named import (
        ASGD,
        LAMB,
        SGD,
        Adadelta,
        Adafactor,
        Adagrad,
        Adam,
        Adamax,
        AdamW,
        Lion,
        Momentum,
        Muon,
        NAdam,
        RAdam,
        RMSprop,
        Rprop,
        ScheduleFreeAdamW,
    )
    from fastopt.optim.optimizer import Optimizer
    from fastopt.runtime._pool import get_num_threads, set_num_threads
    from fastopt.tables.convert import convert as convert
    from fastopt.tables.training import fit_table as fit_table
    from fastopt.train.errors import DivergenceError
    from fastopt.train.history import History
    from fastopt.train.loop import fit

# `convert` and `fit_table` are left out, so that `from fastopt import *` needs no extra.
__all__ = [
    "ASGD",
    "LAMB",
    "MLP",
    "SGD",
    "Activation",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Clip",
    "DataError",
    "Dataset",
    "DivergenceError",
    "History",
    "Lion",
    "Loader",
    "Loss",
    "Momentum",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rows",
    "Rprop",
    "ScheduleFreeAdamW",
    "ewma",
    "fit",
    "get_num_threads",
    "init_state",
    "losses",
    "rules",
    "schedules",
    "set_num_threads",
    "update",
]

# Names load on first use: a data worker, or the command's help, need not wait for Numba.
_MODULES = {"losses": "models.losses", "rules": "rules", "schedules": "schedules"}
_HOMES = {
    "data.dataset": ("Dataset",),
    "data.loader": ("Loader",),
    "kernels.ewma": ("ewma",),
    "kernels.update.rows": ("Rows",),
    "models.activation": ("Activation",),
    "models.loss": ("Loss",),
    "models.errors": ("DataError",),
    "models.mlp": ("MLP",),
    "optim.clip": ("Clip",),
    "optim.functional": ("init_state", "update"),
    "optim.named": (
        "ASGD",
        "Adadelta",
        "Adafactor",
        "Adagrad",
        "Adam",
        "AdamW",
        "Adamax",
        "LAMB",
        "Lion",
        "Momentum",
        "Muon",
        "NAdam",
        "RAdam",
        "RMSprop",
        "Rprop",
        "SGD",
        "ScheduleFreeAdamW",
    ),
    "optim.optimizer": ("Optimizer",),
    "runtime._pool": ("get_num_threads", "set_num_threads"),
    "tables.convert": ("convert",),
    "tables.training": ("fit_table",),
    "train.errors": ("DivergenceError",),
    "train.history": ("History",),
    "train.loop": ("fit",),
}

services.providers |= {
    "evaluate_table": "fastopt.tables.scores",
    "export": "fastopt.tables.export.model",
    "importance": "fastopt.tables.importance",
    "predict_table": "fastopt.tables.predict",
    "prepared": "fastopt.tables.prepare",
    "table_probabilities": "fastopt.tables.predict",
}
moved.install()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        with locks.first_use:
            return import_module(f"fastopt.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            with locks.first_use:
                globals()[name] = getattr(import_module(f"fastopt.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'fastopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
