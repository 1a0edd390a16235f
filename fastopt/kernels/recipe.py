"""Wraps a rule in what all rules share. The CPU and the CUDA kernels both compile the result.

A device supplies `read(tile, operand, i)` and `write(tile, operand, i, value)`, which is where
storage is decided. Operands are the parameter, its gradient, then the slots that are stored.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt.kernels.memory import cast_each, pointer, read_tuple
from fastopt.rule import COMMON_SETTINGS, Numbers, Rule
from fastopt.scalar import scalar

PARAM, GRAD, FIRST_SLOT = 0, 1, 2

Read = Callable[[Any, int, int], float]
Write = Callable[[Any, int, int, float], None]


def make_prepare(rule: Rule, dtype: Any) -> Callable[[int, int], Numbers]:
    """(address of the settings, step) → the coefficients that `advance` takes."""
    coefficients = rule.coefficients
    settings_like = (0,) * len(rule.defaults)
    own = len(rule.defaults) - len(COMMON_SETTINGS)

    @scalar
    def prepare(settings_address: int, step: int) -> Numbers:
        settings = read_tuple(pointer(settings_address, np.float64), settings_like)
        weight_decay, decoupled, maximize = settings[own:]
        g_scale = -1.0 if maximize else 1.0
        penalty = 0.0 if decoupled else weight_decay
        p_scale = 1.0 - settings[0] * weight_decay if decoupled else 1.0
        common = g_scale, penalty, p_scale
        return cast_each(common + coefficients(step, *settings[:own]), dtype)

    return prepare


def make_advance(
    rule: Rule, slots: tuple[str, ...], dtype: Any, read: Read, write: Write
) -> Callable[[Any, int, Numbers], None]:
    """(tile, i, coefficients) → None: updates element i of a tile."""
    apply = rule.apply
    operands = [FIRST_SLOT + slots.index(s.name) if s.name in slots else -1 for s in rule.slots]
    load, store = _state_access(operands, dtype, read, write)

    @scalar
    def advance(tile: Any, i: int, c: Numbers) -> None:
        g_scale, penalty, p_scale = c[:3]
        p = read(tile, PARAM, i)
        g = g_scale * read(tile, GRAD, i)
        if penalty:  # or an infinite parameter, such as a mask, would give 0·∞
            g = g + penalty * p
        p, state = apply(p_scale * p, g, load(tile, i), c[3:])
        write(tile, PARAM, i, p)
        store(tile, i, state)

    return advance


@scalar
def _load_nothing(tile: Any, i: int) -> Numbers:
    return ()


@scalar
def _store_nothing(tile: Any, i: int, state: Numbers) -> None:
    pass


def _state_access(
    operands: list[int], dtype: Any, read: Read, write: Write
) -> tuple[Callable[[Any, int], Numbers], Callable[[Any, int, Numbers], None]]:
    """Functions that move a state tuple, unrolled by recursion. Operand -1 is not stored."""
    if not operands:
        return _load_nothing, _store_nothing
    load_earlier, store_earlier = _state_access(operands[:-1], dtype, read, write)
    slot, operand = len(operands) - 1, operands[-1]

    @scalar
    def load(tile: Any, i: int) -> Numbers:
        value = read(tile, operand, i) if operand >= 0 else dtype(0)
        return load_earlier(tile, i) + (value,)  # noqa: RUF005 (Numba cannot unpack here)

    @scalar
    def store(tile: Any, i: int, state: Numbers) -> None:
        store_earlier(tile, i, state)
        if operand >= 0:
            write(tile, operand, i, state[slot])

    return load, store
