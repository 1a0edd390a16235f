"""The matrix phase: its workspace, and the call of the rule's function on it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastopt.kernels.update.formats import FLOAT64, FORMATS
from fastopt.rules.definition import Rule
from fastopt.rules.parts import Matrix
from fastopt.runtime._views import layout_of
from fastopt.runtime.products import products_for


def workspaces(params: Sequence[Any], grads: Sequence[Any], names: Any) -> list[Any]:
    """A matrix for each parameter that has a gradient. They share memory, and so take turns."""
    layouts = {at: layout_of(params[at]) for at, grad in enumerate(grads) if grad is not None}
    size = max(math.prod(layout[2]) for layout in layouts.values())
    memory: dict[Any, Any] = {}
    found: list[Any] = [None] * len(params)
    for at, (device, number, shape, _) in layouts.items():
        if len(shape) != 2:
            raise ValueError(f"parameter {names[at]} has shape {shape}; the rule needs a matrix")
        dtype = "float64" if FORMATS[number : number + 1] == (FLOAT64,) else "float32"
        if (dtype, device) not in memory:
            memory[dtype, device] = products_for(params[at], device).empty(size, dtype, device)
        found[at] = memory[dtype, device][: math.prod(shape)].reshape(shape)
    return found


def transform(rule: Rule, matrix: Any, numbers: np.ndarray) -> None:
    phase = next(phase for phase in rule.phases if isinstance(phase, Matrix))
    products = products_for(matrix, layout_of(matrix)[0])
    with np.errstate(all="ignore"):  # as in kernels, what is not finite shows in the result
        phase.transform(matrix, products, rule.settings_from(numbers.tolist()))
