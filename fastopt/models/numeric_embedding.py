"""Piecewise-linear embeddings of numbers (Gorishniy, Rubachev and Babenko, 2022).

A column's embedding is the sum of the increments of the pieces below its value, and a share of the
one that holds it. So it is a lookup in their running sum, which is made once for each batch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import size_of, vectors_in
from fastopt.kernels.linalg.runs import add_run, copy_run, count_at_most
from fastopt.models.layer import Layer, Placed, Space, Tile
from fastopt.models.ops import BACKWARD, read_op
from fastopt.runtime.compiler import compile_kernel, spliced
from fastopt.runtime.devices import CACHE_LINE
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar

ROLE = "numeric_embeddings"


@dataclass(frozen=True)
class NumericEmbedding(Layer):
    """From `column` on, writes `width` values for each of the model's first `inputs`."""

    inputs: int
    pieces: int
    width: int
    column: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {ROLE: (self.inputs, self.pieces, self.width)}

    def work(self) -> int:
        return self.inputs * (64 + 8 * self.width)

    def initialise(self, params: Mapping[str, np.ndarray], random: np.random.Generator) -> None:
        bound = 1 / math.sqrt(self.pieces)
        params[ROLE][...] = random.uniform(-bound, bound, params[ROLE].shape)

    def kernel(self, dtype: Any) -> int:
        return _kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        nbytes = params[ROLE].nbytes
        gradient = space.reserve(nbytes)
        fields = {
            "weights": params[ROLE],
            "knots": space.knots,
            "knots_row": space.knots.strides[0],
            "height": self.pieces,
            "width": self.width,
            "column": self.column,
            "source": space.features.start,
            "source_row": space.features.stride,
            "gradient": gradient,
            "scratch": space.reserve(2 * nbytes),
            "tables": self.inputs,
        }
        return Placed(x, fields, {ROLE: (gradient, self.width * space.itemsize)})


@scalar
def _place_of(dtype: Any, op: Any, i: int, column: int) -> tuple[int, float]:
    """The offset of the piece that holds a value, and how much of the piece lies below it."""
    x, at = pointer(op.source + i * op.source_row, dtype)[column], op.knots + column * op.knots_row
    piece = min(
        count_at_most(dtype, at + size_of(dtype), vectors_in(dtype, op.height), x), op.height - 1
    )
    knots = pointer(at, dtype)
    share = (x - knots[piece]) / (knots[piece + 1] - knots[piece])
    share = min(share, dtype(1)) if share > 0 else dtype(0)
    return (column * op.height + piece) * op.width * size_of(dtype), share


@spliced
def _forward(dtype: Any, op: Any, plan: Any) -> None:
    row, below, zeros = op.width * size_of(dtype), op.scratch, plan.constants + CACHE_LINE
    for column in range(op.tables if plan.first_tile else 0):
        first = column * op.height * row
        copy_run(dtype, below + first, zeros, op.width)
        for at in range(first, first + (op.height - 1) * row, row):
            add_run(dtype, below + at + row, below + at, dtype(1), op.weights + at, op.width)
    for i in range(plan.rows):
        own = op.x + i * op.x_row + op.column * size_of(dtype)
        for column in range(op.tables):
            at, share = _place_of(dtype, op, i, column)
            add_run(dtype, own + column * row, below + at, share, op.weights + at, op.width)


@spliced
def _backward(dtype: Any, op: Any, plan: Any) -> None:
    """A piece gets its share of its own values' gradients, and the whole of those above it."""
    count, row = op.tables * op.height * op.width, op.width * size_of(dtype)
    whole, one = op.scratch + count * size_of(dtype), dtype(1)
    for at in range(count):
        pointer(whole, dtype)[at] = 0
    for at in range(count if plan.first_tile else 0):
        pointer(op.gradient, dtype)[at] = 0
    for i in range(plan.rows):
        own = op.x + i * op.x_row + op.column * size_of(dtype)
        for column in range(op.tables):
            at, share = _place_of(dtype, op, i, column)
            add_run(dtype, op.gradient + at, op.gradient + at, share, own + column * row, op.width)
            add_run(dtype, whole + at, whole + at, one, own + column * row, op.width)
    for column in range(op.tables):
        first = column * op.height * row
        for at in range(first + (op.height - 2) * row, first - row, -row):
            add_run(dtype, op.gradient + at, op.gradient + at, one, whole + at + row, op.width)
            add_run(dtype, whole + at, whole + at, one, whole + at + row, op.width)


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        if plan.stage == BACKWARD:
            _backward(dtype, op, plan)
        else:
            _forward(dtype, op, plan)

    return compile_kernel(run, f"numeric_embedding_{dtype.__name__}")
