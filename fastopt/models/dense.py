"""The dense layer. Its kernel is compiled once for each dtype, and serves every shape."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import DEPTH, multiply, size_of, transpose, vectors_in
from fastopt.kernels.linalg.tiles import GATE, KEEP, RECTIFY, VECTOR_BYTES, Product, dot, total_of
from fastopt.models.layer import Layer, Placed, Space, Tile, padded
from fastopt.models.ops import BACKWARD, read_op
from fastopt.runtime.compiler import compile_kernel, spliced
from fastopt.runtime.devices import CACHE_LINE
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar

_RECTIFIES, _GATES, _PASSES_BACK = 1, 2, 4
_WORTH_SPLITTING = 8192  # weights


@dataclass(frozen=True)
class Dense(Layer):
    """z = x·W + b. With `rectifies`, ReLU is applied while z is still in registers.

    The initial variance is He's with `one_sided`, as before a ReLU, and otherwise Glorot's. W has
    `skipped` more rows at its top, for sparse features that another layer multiplies.
    """

    inputs: int
    outputs: int
    is_last: bool = False
    one_sided: bool = False
    rectifies: bool = False
    skipped: int = 0

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weights": (self.skipped + self.inputs, self.outputs), "biases": (self.outputs,)}

    def work(self) -> int:
        return (self.inputs + 1) * self.outputs

    def initialise(self, params: Mapping[str, np.ndarray], random: np.random.Generator) -> None:
        fan = self.inputs if self.one_sided else self.inputs + self.outputs
        params["weights"][...] = random.normal(0, math.sqrt(2 / fan), (self.inputs, self.outputs))

    def kernel(self, dtype: Any) -> int:
        return _kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        size, single = space.itemsize, self.outputs == 1 and self.is_last
        z = space.tile(self.outputs, size * single)
        row = size if single else padded(self.outputs * size)
        gradient = space.reserve((self.inputs + 1) * row)  # the weights' rows, then the biases'
        transposed = padded(self.outputs * size) // size * x.stride * x.wants_gradient
        flags = _RECTIFIES * self.rectifies | _GATES * x.rectified | _PASSES_BACK * x.wants_gradient
        fields: dict[str, Any] = {"gradient": gradient, "gradient_row": row}
        fields["scratch"] = space.reserve(transposed)
        gradients = {"weights": (gradient, row), "biases": (gradient + self.inputs * row, row)}
        fields |= {
            "weights": params["weights"][self.skipped :],
            "biases": params["biases"],
            "flags": flags,
            "splits": self.inputs * self.outputs >= _WORTH_SPLITTING,
        }
        return Placed(z._replace(rectified=self.rectifies), fields, gradients)


@scalar
def _own_columns(dtype: Any, plan: Any, count: int) -> tuple[int, int]:
    """The first of this thread's columns, and how many. No two threads share a cache line."""
    if plan.parts == 1:
        return 0, count
    line = CACHE_LINE // size_of(dtype)
    lines = (count + line - 1) // line
    first, stop = lines * plan.part // plan.parts, lines * (plan.part + 1) // plan.parts
    return first * line, min(stop * line, count) - first * line


@spliced
def _forward(dtype: Any, plan: Any, op: Any, first: int, count: int) -> None:
    """For `count` columns of Z."""
    size = size_of(dtype)
    at = first * size
    if op.z_row == size:
        z, bias = pointer(op.z, dtype), pointer(op.biases, dtype)[0]
        for i in range(plan.rows):
            z[i] = bias + dot(dtype, op.x + i * op.x_row, op.weights, op.inputs)
        return
    product = Product(
        rows=plan.rows, vectors=vectors_in(dtype, count), depth=op.inputs,
        a=op.x, a_row=op.x_row, a_step=size,
        b=op.weights + at, b_step=op.outputs * size,
        c=op.z + at, c_row=op.z_row, start=op.biases + at, start_row=0,
        finish=RECTIFY if op.flags & _RECTIFIES else KEEP,
    )  # fmt: skip
    multiply(dtype, product, plan.panel_scratch)


@spliced
def _add_gradient(dtype: Any, plan: Any, op: Any, first: int, count: int) -> None:
    """dW += Xᵀ·dZ for `count` columns of X. With the last of them, db += Σ dZ."""
    size, fresh, zeros = size_of(dtype), plan.first_tile, plan.constants + CACHE_LINE
    x, gradient = op.x + first * size, op.gradient + first * op.gradient_row
    biases, so_far = op.gradient + op.inputs * op.gradient_row, zeros if fresh else gradient
    owns_biases = first + count == op.inputs
    if op.z_row == size:  # one output: dWᵀ = dZᵀ·X keeps the vectors full
        db = pointer(biases, dtype)
        total = total_of(pointer(op.z, dtype), plan.rows) + (0.0 if fresh else db[0])
        product = Product(
            rows=1, vectors=vectors_in(dtype, count), depth=plan.rows,
            a=op.z, a_row=0, a_step=size,
            b=x, b_step=op.x_row,
            c=gradient, c_row=0, start=so_far, start_row=0, finish=KEEP,
        )  # fmt: skip
        multiply(dtype, product, plan.panel_scratch)
        if owns_biases:
            db[0] = total  # last, because it lies in the slack of dW
        return
    vectors = vectors_in(dtype, op.outputs)
    product = Product(
        rows=count, vectors=vectors, depth=plan.rows,
        a=x, a_row=size, a_step=op.x_row,
        b=op.z, b_step=op.z_row,
        c=gradient, c_row=op.gradient_row,
        start=so_far, start_row=0 if fresh else op.gradient_row, finish=KEEP,
    )  # fmt: skip
    multiply(dtype, product, plan.panel_scratch)
    if owns_biases:
        product = Product(
            rows=1, vectors=vectors, depth=plan.rows,
            a=plan.constants, a_row=0, a_step=0,
            b=op.z, b_step=op.z_row,
            c=biases, c_row=0, start=zeros if fresh else biases, start_row=0, finish=KEEP,
        )  # fmt: skip
        multiply(dtype, product, plan.panel_scratch)


@spliced
def _back_by_dots(dtype: Any, plan: Any, op: Any, weights: int, count: int) -> None:
    size = size_of(dtype)
    for j in range(count):
        for i in range(plan.rows):
            value = dot(dtype, op.z + i * op.z_row, weights + j * op.outputs * size, op.outputs)
            pointer(plan.spare_tile + i * op.x_row, dtype)[j] = value


@spliced
def _back_by_flipping(dtype: Any, plan: Any, op: Any, weights: int, count: int) -> None:
    """As (W·dZᵀ)ᵀ, which transposes the rows and not the weights."""
    size, vectors = size_of(dtype), vectors_in(dtype, plan.rows)
    row = vectors * VECTOR_BYTES
    result = op.scratch + vectors_in(dtype, op.outputs) * VECTOR_BYTES // size * row
    transpose(dtype, (op.z, op.z_row), plan.rows, op.outputs, (op.scratch, row))
    product = Product(
        rows=count, vectors=vectors, depth=op.outputs,
        a=weights, a_row=op.outputs * size, a_step=size,
        b=op.scratch, b_step=row,
        c=result, c_row=row, start=plan.constants + CACHE_LINE, start_row=0, finish=KEEP,
    )  # fmt: skip
    multiply(dtype, product, plan.panel_scratch)
    transpose(dtype, (result, row), count, plan.rows, (plan.spare_tile, op.x_row))


@spliced
def _pass_back(dtype: Any, plan: Any, op: Any, first: int, count: int) -> None:
    """`count` columns of X become those of dZ·Wᵀ, or zero where a ReLU had zeroed them."""
    size, gates = size_of(dtype), op.flags & _GATES
    own, weights = op.x + first * size, op.weights + first * op.outputs * size
    flipped_rows = vectors_in(dtype, plan.rows) * VECTOR_BYTES // size
    if plan.rows <= 2 and op.outputs >= 64:  # transposing would cost more than it saves
        _back_by_dots(dtype, plan, op, weights, count)
    elif 2 * flipped_rows * (op.outputs + count) <= count * op.outputs:  # so it fits the scratch
        _back_by_flipping(dtype, plan, op, weights, count)
    else:
        # Only a shard's last tile can be short, so the first has transposed them for the rest.
        if op.outputs > 1 and plan.first_tile:
            transpose(
                dtype, (weights, op.outputs * size), count, op.outputs, (op.scratch, op.x_row)
            )
        in_place = not gates or op.outputs <= DEPTH
        product = Product(
            rows=plan.rows, vectors=vectors_in(dtype, count), depth=op.outputs,
            a=op.z, a_row=op.z_row, a_step=size,
            b=op.scratch if op.outputs > 1 else weights, b_step=op.x_row,
            c=own if in_place else plan.spare_tile, c_row=op.x_row,
            start=plan.constants + CACHE_LINE, start_row=0,
            finish=GATE if gates and in_place else KEEP,
        )  # fmt: skip
        multiply(dtype, product, plan.panel_scratch)
        if in_place:
            return
    for i in range(plan.rows):
        at = i * op.x_row
        x, incoming = pointer(own + at, dtype), pointer(plan.spare_tile + at, dtype)
        for j in range(count):
            x[j] = incoming[j] * dtype((x[j] > 0) | (not gates))


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        # Backward, a thread reads and writes only its own columns of X, so it waits for no other.
        backward = plan.stage == BACKWARD
        first, count = _own_columns(dtype, plan, op.inputs if backward else op.outputs)
        if count and not backward:
            _forward(dtype, plan, op, first, count)
        elif count or not op.inputs:
            _add_gradient(dtype, plan, op, first, count)
            if count and op.flags & _PASSES_BACK:
                _pass_back(dtype, plan, op, first, count)

    return compile_kernel(run, f"dense_{dtype.__name__}")
