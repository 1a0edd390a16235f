"""Whole matrices, cut into the panels that tiles.py multiplies."""

from typing import Any

import numpy as np

from fastopt.kernels.linalg.tiles import (
    KEEP,
    PANEL_VECTORS,
    VECTOR_BYTES,
    Product,
    copy_vector,
    multiply_panel,
    transpose_square,
)
from fastopt.runtime.compiler import compiled, spliced
from fastopt.support.scalar import scalar

Matrix = tuple[int, int]  # an address, and the bytes from one row to the next
PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES
DEPTH = 384  # of one pass, so that its part of A stays in the second-level cache


@scalar
def size_of(dtype: Any) -> int:
    return np.finfo(dtype).bits // 8


@scalar
def vectors_in(dtype: Any, count: int) -> int:
    return (count * size_of(dtype) + VECTOR_BYTES - 1) // VECTOR_BYTES


@compiled
def multiply(dtype: Any, p: Product, scratch: int) -> None:
    """A `Product`, with a `scratch` of DEPTH × PANEL_BYTES. GATE works only up to DEPTH."""
    passes = max((p.depth + DEPTH - 1) // DEPTH, 1)
    done = 0
    for left in range(passes, 0, -1):
        depth = (p.depth - done) // left if left > 1 else p.depth - done
        part = Product(
            rows=p.rows, vectors=p.vectors, depth=depth,
            a=p.a + done * p.a_step, a_row=p.a_row, a_step=p.a_step,
            b=p.b + done * p.b_step, b_step=p.b_step,
            c=p.c, c_row=p.c_row,
            start=p.c if done else p.start, start_row=p.c_row if done else p.start_row,
            finish=KEEP if left > 1 else p.finish,
        )  # fmt: skip
        _multiply_panels(dtype, part, scratch)
        done += depth


@spliced
def _multiply_panels(dtype: Any, p: Product, scratch: int) -> None:
    panels = (p.vectors + PANEL_VECTORS - 1) // PANEL_VECTORS
    # Rows of B that lie far apart or off a cache line are slow to read again for each tile.
    pack = p.rows >= 24 and (p.b_step > 2 * PANEL_BYTES or (p.b | p.b_step) % VECTOR_BYTES != 0)
    done = 0
    for left in range(panels, 0, -1):
        width = PANEL_VECTORS if left > 2 else (p.vectors - done + left - 1) >> (left - 1)
        at = done * VECTOR_BYTES
        b, b_step = p.b + at, p.b_step
        if pack:
            for k in range(p.depth):
                for j in range(0, width * VECTOR_BYTES, VECTOR_BYTES):
                    copy_vector(dtype, b + k * b_step + j, scratch + k * width * VECTOR_BYTES + j)
            b, b_step = scratch, width * VECTOR_BYTES
        panel = Product(
            rows=p.rows, vectors=width, depth=p.depth,
            a=p.a, a_row=p.a_row, a_step=p.a_step,
            b=b, b_step=b_step,
            c=p.c + at, c_row=p.c_row, start=p.start + at, start_row=p.start_row, finish=p.finish,
        )  # fmt: skip
        multiply_panel(dtype, panel)
        done += width


@compiled
def transpose(dtype: Any, source: Matrix, rows: int, columns: int, target: Matrix) -> None:
    """The target needs slack for whole squares in both directions."""
    size, (start, source_row), (to, target_row) = size_of(dtype), source, target
    for i in range(0, rows, VECTOR_BYTES // size):
        for j in range(0, columns, VECTOR_BYTES // size):
            corner, mirror = start + i * source_row + j * size, to + j * target_row + i * size
            transpose_square(dtype, (corner, source_row, rows - 1 - i, mirror, target_row))
