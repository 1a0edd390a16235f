"""The CUDA kernels. This is the only file that uses numba-cuda.

Each kernel takes five int64s: the address of its rows, their count, the address of the layouts,
that of the clip's control block (or 0), and one more of its own.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba_cuda  # noqa: F401 (without it, Numba's own, older CUDA target would load)
import numpy as np
from numba import cuda, types

from fastopt.kernels._table import BLOCK_ELEMENTS, FIELDS, ROW_WORDS
from fastopt.kernels.cuda.groups import (
    ADDRESSES,
    LENGTH,
    NDIM,
    by_element,
    by_vector,
    element_address,
    lanes_for,
    movers_for,
    tile_access,
)
from fastopt.kernels.cuda.loads import fetch_add, unrolled
from fastopt.kernels.formats import FLOAT64, Format
from fastopt.kernels.memory import address_of, pointer
from fastopt.kernels.recipe import (
    SKIPPED,
    SQUARED_NORM,
    count_coefficients,
    make_advance,
    make_prepare,
    noise_key,
)
from fastopt.kernels.variant import GRAD, Spec
from fastopt.scalar import scalar

THREADS = 256
Kernel = Callable[[int, int, int, int, int], None]

SETTINGS, COUNTER, STEP, SALT, LAYOUT, FIRST_BLOCK, ARRIVALS = map(
    FIELDS.index, ("settings", "counter", "step", "salt", "layout", "first_block", "arrivals")
)


@scalar
def _row_of(rows: int, count: int, block: int) -> Any:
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
    """What the vector path reads of a row. Stores could alias the table, and force reloads."""

    @scalar
    def copy(target: Any, row: Any) -> None:
        target[LENGTH] = row[LENGTH]
        for at in range(ADDRESSES, ADDRESSES + operands):
            target[at] = row[at]

    return ADDRESSES + operands, copy


@cache
def update_kernel(spec: Spec) -> Kernel:
    """A block for each BLOCK_ELEMENTS. The last argument says whether to count a skipped step."""
    lanes, real, operands = lanes_for(spec.formats), spec.real, len(spec.formats)
    word, tile_size = np.uint64 if real is np.float64 else np.uint32, operands * lanes
    prepare, advance = make_prepare(spec), make_advance(spec, tile_access(lanes))
    load_vectors, store_vectors = movers_for(spec, by_vector)
    load_elements, store_elements = movers_for(spec, by_element)
    coefficient_count = count_coefficients(spec)
    as_tuple, (row_size, copy_row) = _tuple_reader(coefficient_count), _private_row(operands)
    advance_all = unrolled(scalar(lambda args, i: advance(args[0], i, args[1], args[2])), lanes)

    def update(rows: int, count: int, layouts: int, control: int, counts_skips: int) -> None:
        thread, block = cuda.threadIdx.x, cuda.blockIdx.x
        if control and not math.isfinite(pointer(control, np.float64)[SQUARED_NORM]):
            if counts_skips and block == 0 and thread == 0:
                pointer(control, np.float64)[SKIPPED] += 1
            return
        row = _row_of(rows, count, block)
        shared_c = cuda.shared.array(coefficient_count, real)
        shared_key = cuda.shared.array(1, np.uint32)
        if thread == 0:
            counter = pointer(row[COUNTER], np.int64)
            step = counter[0] + 1 if row[COUNTER] else row[STEP]
            prepared = prepare(row[SETTINGS], step, control)
            for i in range(coefficient_count):
                shared_c[i] = prepared[i]
            shared_key[0] = noise_key(row[SALT], step)
            if row[COUNTER]:  # the last block to have read the count advances it
                cuda.threadfence()
                arrived = fetch_add(address_of(row, np.int64) + 8 * ARRIVALS, 1) + 1
                if arrived * BLOCK_ELEMENTS >= row[LENGTH]:
                    counter[0] = step
        cuda.syncthreads()

        c, key = as_tuple(shared_c), shared_key[0]
        start = (block - row[FIRST_BLOCK]) * BLOCK_ELEMENTS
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
        tile, layout = cuda.local.array(tile_size, word), layouts + 8 * row[LAYOUT]
        while start < stop:
            load_elements(tile, row, layout, start)
            for i in range(min(lanes, stop - start)):
                advance(tile, i, np.uint32(key + np.uint32(start & 0xFFFFFFFF)), c)
            store_elements(tile, row, layout, start)
            start += cuda.blockDim.x * lanes

    return update


@scalar
def _sum_over_block(sums: Any, value: Any) -> float:
    """In a fixed order; the result is right in thread 0."""
    thread, half = cuda.threadIdx.x, cuda.blockDim.x >> 1
    sums[thread] = value
    while half:
        cuda.syncthreads()
        if thread < half:
            sums[thread] += sums[thread + half]
        half >>= 1
    return sums[thread]


@cache
def norm_kernel(format_: Format) -> Kernel:
    """Each block's sum of squared gradients goes to the float64s at the last argument."""
    lanes, bits, decode = lanes_for((format_,)), format_.bits, format_.decode
    real, word = (np.float64, np.uint64) if format_ is FLOAT64 else (np.float32, np.uint32)
    load, size, tile_size = by_vector(GRAD, format_, lanes)[0], 16 // lanes, (GRAD + 1) * lanes

    def add_squares(rows: int, count: int, layouts: int, control: int, squares: int) -> None:
        thread, block = cuda.threadIdx.x, cuda.blockIdx.x
        row, total = _row_of(rows, count, block), real(0)
        start = (block - row[FIRST_BLOCK]) * BLOCK_ELEMENTS
        stop = min(start + BLOCK_ELEMENTS, row[LENGTH])
        vector_end, tile = (
            _vector_end(row, GRAD, GRAD, stop, lanes),
            cuda.local.array(tile_size, word),
        )
        for at in range(start + thread * lanes, vector_end, cuda.blockDim.x * lanes):
            load(tile, row, 0, at)
            for i in range(lanes):
                g = decode(bits(tile[GRAD * lanes + i]))
                total += g * g
        for at in range(max(start, vector_end) + thread, stop, cuda.blockDim.x):
            address = element_address(row, layouts + 8 * row[LAYOUT], GRAD, size, at)
            g = decode(bits(pointer(address, bits)[0]))
            total += g * g
        sums = cuda.shared.array(THREADS, np.float64)
        block_total = _sum_over_block(sums, total)
        if thread == 0:
            pointer(squares, np.float64)[block] = block_total

    return add_squares


def total_kernel(squares: int, count: int, layouts: int, control: int, unused: int) -> None:
    """One block adds up the `count` float64s that the norm kernels left."""
    total, sums = 0.0, cuda.shared.array(THREADS, np.float64)
    for at in range(cuda.threadIdx.x, count, cuda.blockDim.x):
        total += pointer(squares, np.float64)[at]
    total = _sum_over_block(sums, total)
    if cuda.threadIdx.x == 0:
        pointer(control, np.float64)[SQUARED_NORM] = total


def compile_to_ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    signature = types.void(*[types.int64] * 5)
    return cuda.compile_ptx(kernel, signature, cc=capability)[0]
