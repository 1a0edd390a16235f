"""The dense layer. Its kernel is compiled once for each dtype, and serves every shape."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import DEPTH, multiply, size_of, transpose, vectors_in
from fastopt.kernels.linalg.tiles import GATE, KEEP, RECTIFY, Product, dot, total_of
from fastopt.models.layer import Layer, Placed, Space, Tile, padded
from fastopt.models.ops import BACKWARD, read_op
from fastopt.runtime.compiler import compile_kernel, compiled
from fastopt.runtime.devices import CACHE_LINE
from fastopt.runtime.intrinsics import pointer

_RECTIFIES, _GATES, _PASSES_BACK = 1, 2, 4


@dataclass(frozen=True)
class Dense(Layer):
    """z = x·W + b. With `rectifies`, ReLU is applied while z is still in registers.

    The initial variance is He's with `one_sided`, as before a ReLU, and otherwise Glorot's.
    """

    inputs: int
    outputs: int
    is_last: bool = False
    one_sided: bool = False
    rectifies: bool = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weights": (self.inputs, self.outputs), "biases": (self.outputs,)}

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
        fields = {"gradient": gradient, "gradient_row": row, "scratch": space.reserve(transposed)}
        gradients = {"weights": (gradient, row), "biases": (gradient + self.inputs * row, row)}
        return Placed(
            z._replace(rectified=self.rectifies), {**fields, **params, "flags": flags}, gradients
        )


@compiled
def _forward(dtype: Any, plan: Any, op: Any) -> None:
    size = size_of(dtype)
    if op.z_row == size:
        z, bias = pointer(op.z, dtype), pointer(op.biases, dtype)[0]
        for i in range(plan.rows):
            z[i] = bias + dot(dtype, op.x + i * op.x_row, op.weights, op.inputs)
        return
    product = Product(
        rows=plan.rows, vectors=vectors_in(dtype, op.outputs), depth=op.inputs,
        a=op.x, a_row=op.x_row, a_step=size,
        b=op.weights, b_step=op.outputs * size,
        c=op.z, c_row=op.z_row, start=op.biases, start_row=0,
        finish=RECTIFY if op.flags & _RECTIFIES else KEEP,
    )  # fmt: skip
    multiply(dtype, product, plan.panel_scratch)


@compiled
def _add_gradient(dtype: Any, plan: Any, op: Any) -> None:
    """dW += Xᵀ·dZ and db += Σ dZ."""
    size, first, zeros = size_of(dtype), plan.first_tile, plan.constants + CACHE_LINE
    biases, so_far = op.gradient + op.inputs * op.gradient_row, zeros if first else op.gradient
    if op.z_row == size:  # one output: dWᵀ = dZᵀ·X keeps the vectors full
        db = pointer(biases, dtype)
        total = total_of(pointer(op.z, dtype), plan.rows) + (0.0 if first else db[0])
        product = Product(
            rows=1, vectors=vectors_in(dtype, op.inputs), depth=plan.rows,
            a=op.z, a_row=0, a_step=size,
            b=op.x, b_step=op.x_row,
            c=op.gradient, c_row=0, start=so_far, start_row=0, finish=KEEP,
        )  # fmt: skip
        multiply(dtype, product, plan.panel_scratch)
        db[0] = total  # last, because it lies in the slack of dW
        return
    vectors = vectors_in(dtype, op.outputs)
    product = Product(
        rows=op.inputs, vectors=vectors, depth=plan.rows,
        a=op.x, a_row=size, a_step=op.x_row,
        b=op.z, b_step=op.z_row,
        c=op.gradient, c_row=op.gradient_row,
        start=so_far, start_row=0 if first else op.gradient_row, finish=KEEP,
    )  # fmt: skip
    multiply(dtype, product, plan.panel_scratch)
    product = Product(
        rows=1, vectors=vectors, depth=plan.rows,
        a=plan.constants, a_row=0, a_step=0,
        b=op.z, b_step=op.z_row,
        c=biases, c_row=0, start=zeros if first else biases, start_row=0, finish=KEEP,
    )  # fmt: skip
    multiply(dtype, product, plan.panel_scratch)


@compiled
def _pass_back(dtype: Any, plan: Any, op: Any) -> None:
    """X becomes dZ·Wᵀ, or zero where a ReLU had zeroed it."""
    size, gates = size_of(dtype), op.flags & _GATES
    few = plan.rows <= 2 and op.outputs >= 64  # transposing would cost more than it saves
    gates_later = gates and (few or op.outputs > DEPTH)
    target = plan.spare_tile if gates_later else op.x
    if few:
        for j in range(op.inputs):
            row = op.weights + j * op.outputs * size
            for i in range(plan.rows):
                value = dot(dtype, op.z + i * op.z_row, row, op.outputs)
                pointer(target + i * op.x_row, dtype)[j] = value
    else:
        # Only a shard's last tile can be short, so the first has transposed them for the rest.
        if op.outputs > 1 and plan.first_tile:
            transpose(dtype, op.weights, op.inputs, op.outputs, op.scratch, op.x_row)
        product = Product(
            rows=plan.rows, vectors=vectors_in(dtype, op.inputs), depth=op.outputs,
            a=op.z, a_row=op.z_row, a_step=size,
            b=op.scratch if op.outputs > 1 else op.weights, b_step=op.x_row,
            c=target, c_row=op.x_row, start=plan.constants + CACHE_LINE, start_row=0,
            finish=GATE if gates and not gates_later else KEEP,
        )  # fmt: skip
        multiply(dtype, product, plan.panel_scratch)
    if gates_later:
        x, incoming = pointer(op.x, dtype), pointer(target, dtype)
        for at in range(plan.rows * op.x_row // size):
            x[at] = incoming[at] * dtype(x[at] > 0)


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        if plan.stage != BACKWARD:
            _forward(dtype, plan, op)
            return
        _add_gradient(dtype, plan, op)
        if op.flags & _PASSES_BACK:
            _pass_back(dtype, plan, op)

    return compile_kernel(run, f"dense_{dtype.__name__}")
