"""The CUDA kernels for dense gradients, and what those for rows share with them.

Each kernel takes five int64s: the address of its rows, their count, the address of the layouts,
that of the clip's control block (or 0), and one more of its own.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numba_cuda  # noqa: F401 (without it, Numba's own, older CUDA target would load)
import numpy as np
from numba import cuda, types

from fastopt.kernels.update._update import CONTROL
from fastopt.kernels.update._worklist import BLOCK_ELEMENTS, FIELDS, ROW_WORDS
from fastopt.kernels.update.cuda.groups import (
    ADDRESSES,
    LENGTH,
    NDIM,
    by_element,
    by_vector,
    element_address,
    lanes_for,
    movers_for,
    tile_access,
    word_of,
)
from fastopt.kernels.update.cuda.loads import fetch_add, unrolled
from fastopt.kernels.update.formats import FLOAT64, Format
from fastopt.kernels.update.norms import norm_from, tiny_scale
from fastopt.kernels.update.recipe import (
    count_coefficients,
    make_advance,
    make_carry,
    make_prepare,
    noise_key,
)
from fastopt.kernels.update.variant import GRAD, Spec
from fastopt.rules.definition import Rule
from fastopt.runtime.intrinsics import address_of, pointer
from fastopt.support.scalar import scalar

THREADS = 256
_SUMS = 2 * THREADS

SETTINGS, COUNTER, STEP, SALT, LAYOUT, FIRST_BLOCK, BLOCKS, ARRIVALS, SOURCE = map(
    FIELDS.index,
    (
        "settings",
        "counter",
        "step",
        "salt",
        "layout",
        "first_block",
        "blocks",
        "arrivals",
        "source",
    ),
)
CARRIED = FIELDS.index("carried")
NORM, SKIPPED, IN_A_ROW, CULPRIT, ALARM = map(
    CONTROL.__getitem__, ("norm", "skipped", "in_a_row", "culprit", "alarm")
)
_TINY = tiny_scale(np.float64)


class Kernel(NamedTuple):
    body: Callable[[int, int, int, int, int], None]
    name: str
    rule: Rule | None = None


@scalar
def row_of(rows: int, count: int, block: int) -> Any:
    words, low, high = pointer(rows, np.int64), 0, count
    while high - low > 1:
        middle = (low + high) >> 1
        if words[middle * ROW_WORDS + FIRST_BLOCK] <= block:
            low = middle
        else:
            high = middle
    return pointer(rows + 8 * ROW_WORDS * low, np.int64)


@scalar
def _vector_end(row: Any, first: int, last: int, stop: int, lanes: int) -> int:
    """Up to where operands first to last can be moved in vectors."""
    misfit = row[NDIM]
    for operand in range(first, last + 1):
        misfit |= row[ADDRESSES + operand] & 15
    return 0 if misfit else stop // lanes * lanes


def _tuple_reader(count: int) -> Callable[[Any], tuple[Any, ...]]:
    earlier = _tuple_reader(count - 1) if count > 1 else scalar(lambda array: ())
    return scalar(lambda array: earlier(array) + (array[count - 1],))  # noqa: RUF005


def _private_row(operands: int) -> tuple[int, Callable[[Any, Any], None]]:
    """What the vector path reads of a row. Stores could alias the worklist, and force reloads."""

    @scalar
    def copy(target: Any, row: Any) -> None:
        target[LENGTH] = row[LENGTH]
        for at in range(ADDRESSES, ADDRESSES + operands):
            target[at] = row[at]

    return ADDRESSES + operands, copy


@scalar
def _count_step(control: int, skipped: bool) -> None:
    """As `run_update` does. The host hears only of changes, so a usual step sends it nothing."""
    words = pointer(control, np.float64)
    if skipped or words[IN_A_ROW]:
        words[SKIPPED] += skipped
        words[IN_A_ROW] = words[IN_A_ROW] + 1 if skipped else 0
        words[CULPRIT] = words[CULPRIT] if skipped else -1
        alarm = pointer(pointer(control, np.int64)[ALARM], np.float64)
        alarm[1], alarm[0] = words[CULPRIT], words[IN_A_ROW]


def update_by(spec: Spec, work: Callable[[Any, int, int, Any], None], name: str) -> Kernel:
    """Each thread calls work(row, layout, block within the row, (step, key, coefficients)).

    The kernel's last argument says whether to count a skipped step. A phase counts nothing, and
    is given that argument in the place of the key.
    """
    real, prepare, coefficient_count = spec.real, make_prepare(spec), count_coefficients(spec)
    as_tuple, carry = _tuple_reader(coefficient_count), make_carry(spec)
    updates, carries = spec.phase is None, bool(spec.rule.carried)
    second = scalar(lambda key, last: key) if updates else scalar(lambda key, last: last)

    def update(rows: int, count: int, layouts: int, control: int, last: int) -> None:
        thread, block = cuda.threadIdx.x, cuda.blockIdx.x
        if control:
            skipped = not math.isfinite(pointer(control, np.float64)[NORM])
            if updates and last and block == 0 and thread == 0:
                _count_step(control, skipped)
            if skipped:
                return
        row = row_of(rows, count, block)
        shared_c = cuda.shared.array(coefficient_count, real)
        shared_key, shared_step = cuda.shared.array(1, np.uint32), cuda.shared.array(1, np.int64)
        if thread == 0:
            counter = pointer(row[COUNTER], np.int64)
            step = counter[0] + 1 if row[COUNTER] else row[STEP]
            numbers = address_of(row, np.int64) + 8 * CARRIED
            prepared = prepare(row[SETTINGS], step, control, numbers)
            for i in range(coefficient_count):
                shared_c[i] = prepared[i]
            shared_key[0], shared_step[0] = noise_key(row[SALT], step), step
            # The last block to have read the count and the carried numbers advances them.
            if updates and (carries or row[COUNTER] != 0):
                cuda.threadfence()
                if fetch_add(address_of(row, np.int64) + 8 * ARRIVALS, 1) + 1 == row[BLOCKS]:
                    carry(row[SETTINGS], step, numbers)
                    if row[COUNTER]:
                        counter[0] = step
        cuda.syncthreads()
        common = shared_step[0], second(shared_key[0], last), as_tuple(shared_c)
        work(row, layouts + 8 * row[LAYOUT], block - row[FIRST_BLOCK], common)

    update.__module__ = work.__module__  # whose source then names the cached PTX
    return Kernel(update, name, spec.rule)


@cache
def update_kernel(spec: Spec) -> Kernel:
    """A block for each BLOCK_ELEMENTS."""
    lanes, word, operands = lanes_for(spec.formats), word_of(spec.real), len(spec.formats)
    advance, tile_size = make_advance(spec, tile_access(lanes)), operands * lanes
    load_vectors, store_vectors = movers_for(spec, by_vector)
    load_elements, store_elements = movers_for(spec, by_element)
    row_size, copy_row = _private_row(operands)
    advance_all = unrolled(scalar(lambda args, i: advance(args[0], i, args[1], args[2])), lanes)

    @scalar
    def work(row: Any, layout: int, block: int, common: Any) -> None:
        (_, key, c), thread = common, cuda.threadIdx.x
        start = block * BLOCK_ELEMENTS
        stop = min(start + BLOCK_ELEMENTS, row[LENGTH])
        vector_end = _vector_end(row, 0, operands - 1, stop, lanes)
        start += thread * lanes
        own, registers = cuda.local.array(row_size, np.int64), cuda.local.array(tile_size, word)
        copy_row(own, row)
        while start < vector_end:
            load_vectors(registers, own, 0, start)
            advance_all((registers, np.uint32(key + np.uint32(start & 0xFFFFFFFF)), c), 0)
            store_vectors(registers, own, 0, start)
            start += cuda.blockDim.x * lanes
        # This tile is indexed at run time, so it is a different one: it cannot be registers.
        tile = cuda.local.array(tile_size, word)
        while start < stop:
            load_elements(tile, row, layout, start)
            for i in range(min(lanes, stop - start)):
                advance(tile, i, np.uint32(key + np.uint32(start & 0xFFFFFFFF)), c)
            store_elements(tile, row, layout, start)
            start += cuda.blockDim.x * lanes

    return update_by(spec, work, spec.name)


@scalar
def sum_over_teams(first: Any, second: Any, team: int) -> tuple[float, float]:
    """Two sums over each `team` of adjacent threads, in a fixed order, for its first thread."""
    sums, thread, half = cuda.shared.array(_SUMS, np.float64), cuda.threadIdx.x, team >> 1
    sums[thread], sums[THREADS + thread] = first, second
    while half:
        cuda.syncthreads()
        if thread & (team - 1) < half:
            sums[thread] += sums[thread + half]
            sums[THREADS + thread] += sums[THREADS + thread + half]
        half >>= 1
    found = sums[thread], sums[THREADS + thread]
    cuda.syncthreads()  # before they are written again
    return found


@scalar
def _norm_over_block(plain: Any, scaled: Any, tiny: Any) -> float:
    """From each thread's two sums of squares. It is right in thread 0."""
    plain, scaled = sum_over_teams(np.float64(plain), np.float64(scaled), cuda.blockDim.x)
    return 0.0 if cuda.threadIdx.x else norm_from(plain, scaled, tiny)


@scalar
def add_squares(totals: tuple[Any, Any], value: Any, tiny: Any) -> tuple[Any, Any]:
    return totals[0] + value * value, totals[1] + (tiny * value) * (tiny * value)


@scalar
def leave_norm(totals: tuple[Any, Any], tiny: Any, row: Any, control: int, norms: int) -> None:
    norm = _norm_over_block(totals[0], totals[1], tiny)
    if cuda.threadIdx.x == 0:
        pointer(norms, np.float64)[cuda.blockIdx.x] = norm
        if not math.isfinite(norm):
            pointer(control, np.float64)[CULPRIT] = row[SOURCE]


@cache
def norm_kernel(format_: Format) -> Kernel:
    """Each block's norm of the gradient goes to the float64s at the last argument."""
    lanes, bits, decode = lanes_for((format_,)), format_.bits, format_.decode
    word = word_of(real := np.float64 if format_ is FLOAT64 else np.float32)
    load, size, tile_size = by_vector(GRAD, format_, lanes)[0], 16 // lanes, (GRAD + 1) * lanes
    tiny = tiny_scale(real)

    def find_norm(rows: int, count: int, layouts: int, control: int, norms: int) -> None:
        thread, block = cuda.threadIdx.x, cuda.blockIdx.x
        row, totals = row_of(rows, count, block), (real(0), real(0))
        start = (block - row[FIRST_BLOCK]) * BLOCK_ELEMENTS
        stop = min(start + BLOCK_ELEMENTS, row[LENGTH])
        vector_end = _vector_end(row, GRAD, GRAD, stop, lanes)
        tile = cuda.local.array(tile_size, word)
        for at in range(start + thread * lanes, vector_end, cuda.blockDim.x * lanes):
            load(tile, row, 0, at)
            for i in range(lanes):
                totals = add_squares(totals, decode(bits(tile[GRAD * lanes + i])), tiny)
        for at in range(max(start, vector_end) + thread, stop, cuda.blockDim.x):
            address = element_address(row, layouts + 8 * row[LAYOUT], GRAD, size, at)
            totals = add_squares(totals, decode(bits(pointer(address, bits)[0])), tiny)
        leave_norm(totals, tiny, row, control, norms)

    return Kernel(find_norm, f"norm_{format_.name}")


def _join_norms(norms: int, count: int, layouts: int, control: int, unused: int) -> None:
    """One block joins the `count` float64s that the norm kernels left."""
    totals = 0.0, 0.0
    for at in range(cuda.threadIdx.x, count, cuda.blockDim.x):
        totals = add_squares(totals, pointer(norms, np.float64)[at], _TINY)
    norm = _norm_over_block(totals[0], totals[1], _TINY)
    if cuda.threadIdx.x == 0:
        pointer(control, np.float64)[NORM] = norm


TOTAL_KERNEL = Kernel(_join_norms, "total_norm")


@contextmanager
def _row_stack_defined() -> Iterator[None]:
    """numba-cuda 0.30 looks this name up when it first compiles, and NumPy 2.5 has dropped it."""
    added = "row_stack" not in vars(np)
    vars(np).setdefault("row_stack", lambda *arrays, **options: np.vstack(*arrays, **options))
    try:
        yield
    finally:
        if added:
            del vars(np)["row_stack"]


def compile_to_ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    with _row_stack_defined():
        return cuda.compile_ptx(kernel.body, types.void(*[types.int64] * 5), cc=capability)[0]
