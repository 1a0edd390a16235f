"""The CPU kernels for rows that _parts.pyx has packed side by side."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.update.cpu import (
    CALL_LIKE,
    HEAD,
    Call,
    access,
    compile_rule,
    move_codes,
    update_kernel,
)
from fastopt.kernels.update.formats import TILE
from fastopt.kernels.update.recipe import (
    make_catch_up,
    make_loop,
    make_missed,
    make_prepare,
    noise_key,
)
from fastopt.kernels.update.variant import Spec
from fastopt.rules.definition import AVERAGE
from fastopt.runtime.compiler import compiled
from fastopt.runtime.intrinsics import pointer, read_tuple
from fastopt.support.scalar import scalar

_WHOLE_TILES = 4096  # where they lie in the scratch memory, after what `move_codes` uses


@compiled
def _move_rows_of_codes(call: Any, slot: int, packed: int, signed: bool, store: bool) -> None:
    """A row may share its first and last tile with its neighbours, whose values are kept."""
    rows, whole = pointer(call.rows, np.int64), call.scratch + _WHOLE_TILES
    for i in range(call.length // call.columns):
        first = rows[i] * call.width + call.column
        span = first // TILE * TILE, first % TILE + call.columns
        own = pointer(packed + 2 * i * call.columns, np.uint16)
        stored = pointer(whole + 2 * (first % TILE), np.uint16)
        move_codes(call, slot, span, whole, signed, False)
        source, target = (own, stored) if store else (stored, own)
        for j in range(call.columns):
            target[j] = source[j]
        if store:
            move_codes(call, slot, span, whole, signed, True)


@scalar
def _nothing(call: Any, tile: Any, store: bool = False) -> None:
    pass


def _make_code_mover(spec: Spec) -> Callable[[Any, Any, bool], None]:
    packed = tuple(spec.packed)

    @scalar
    def move(call: Any, tile: Any, store: bool) -> None:
        for at, signed in packed:
            _move_rows_of_codes(call, pointer(call.slots, np.int64)[at], tile[at], signed, store)

    return move if packed else _nothing


def _make_averager(spec: Spec) -> Callable[[Any, Any], None]:
    if AVERAGE not in spec.slots:
        return _nothing
    missed, catch_up = make_missed(spec), make_catch_up(spec, access)

    @scalar
    def average(call: Any, tile: Any) -> None:
        rows, moved_at = pointer(call.rows, np.int64), pointer(call.moved_at, np.int64)
        for i in range(call.length // call.columns):
            share = missed(call.settings, moved_at[rows[i]], call.step)
            for j in range(call.columns):
                catch_up(tile, i * call.columns + j, share)
            if call.column + call.columns == call.width:
                moved_at[rows[i]] = call.step

    return average


@cache
def row_kernel(spec: Spec) -> int:
    if not spec.packed and AVERAGE not in spec.slots:
        return update_kernel(spec)
    words_like = (0,) * (HEAD + len(spec.formats))
    prepare, loop = make_prepare(spec), make_loop(spec, access)
    move, average = _make_code_mover(spec), _make_averager(spec)

    def update_rows(words: Any) -> None:
        call = Call(*read_tuple(words, CALL_LIKE))
        tile = read_tuple(words, words_like)[HEAD:]
        move(call, tile, False)
        average(call, tile)
        key = np.uint32(noise_key(call.salt, call.step) + call.start)
        loop(tile, call.length, key, prepare(call.settings, call.step, call.control, call.numbers))
        move(call, tile, True)

    return compile_rule(spec, update_rows, f"rows_{spec.name}")
