"""Where names that users' pickles refer to have gone. A pickle is stored data, and must open."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each module of 0.1.0, its names by their present module. All are below `fastopt`.
MOVED = {
    "clip": {"optim.clip": "Clip"},
    "functional": {"optim.functional": "init_state update"},
    "optimizer": {"optim.optimizer": "Optimizer"},
    "optimizers": {"optim.named": "SGD Adagrad Adam AdamW Lion Momentum RMSprop"},
    "ranges": {"support.ranges": "Range"},
    "rule": {"rules.definition": "Rule", "rules.parts": "Slot"},
    "rules": {
        "rules.descent": "check_nesterov descend momentum_coefficients sgd_coefficients",
        "rules.adaptive": "adagrad_apply adagrad_coefficients rmsprop_apply rmsprop_coefficients",
        "rules.moments": "adam_apply adam_coefficients",
        "rules.signs": "lion_apply lion_coefficients",
    },
    "smoothing": {"kernels.ewma": "ewma"},
    "structure": {"optim.structure": "Structure"},
    "train.errors": {"models.errors": "DataError"},
    "train.model": {"models.mlp": "MLP", "models.parameters": "Parameters"},
    "train.standardize": {"models.standardize": "Scaling"},
}


def forwarding(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has lost some names."""

    def find(name: str) -> Any:
        for home, names in MOVED[module.removeprefix("fastopt.")].items():
            if name in names.split():
                return getattr(import_module(f"fastopt.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _FormerModules:
    """Python asks this finder last, so it stands in only for modules that are gone."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        known = name.startswith("fastopt.") and name.removeprefix("fastopt.") in MOVED
        return ModuleSpec(name, self) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


def install() -> None:
    sys.meta_path.append(_FormerModules())
