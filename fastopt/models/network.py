"""The forward and backward pass over one tile of rows. It is compiled once for each dtype."""

from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.elementary import tanh
from fastopt.kernels.linalg.matmul import DEPTH, multiply, size_of, transpose, vectors_in
from fastopt.kernels.linalg.tiles import GATE, KEEP, RECTIFY, Product, dot, total_of
from fastopt.models.losses import score
from fastopt.models.plan import (
    BACKWARD,
    FIRST_TILE,
    FORWARD,
    LAYER_LIKE,
    PLAN_LIKE,
    RELU,
    SCORE,
    SCREEN,
    TANH,
    Layer,
    Plan,
)
from fastopt.runtime.compiler import compile_kernel, compiled
from fastopt.runtime.devices import CACHE_LINE
from fastopt.runtime.intrinsics import address_of, pointer, read_tuple
from fastopt.support.scalar import scalar

_LOSS_SUM, _SCALE = Plan._fields.index("loss_sum"), Plan._fields.index("scale")


@scalar
def _layer(header: int, index: int) -> Layer:
    words = pointer(header + 8 * (len(PLAN_LIKE) + index * len(LAYER_LIKE)), np.int64)
    return Layer(*read_tuple(words, LAYER_LIKE))


@compiled
def _nan_unless_finite(dtype: Any, values: Any, count: int) -> float:
    finite = True
    for i in range(count):
        finite &= abs(values[i]) < dtype(np.inf)
    return 0.0 if finite else np.nan


@compiled
def _forward(dtype: Any, plan: Plan, layer: Layer, hidden: bool) -> None:
    """Z = activation(X·W + b)"""
    size, z = size_of(dtype), pointer(layer.z, dtype)
    if layer.outputs == 1 and not hidden:
        bias = pointer(layer.biases, dtype)[0]
        for i in range(plan.rows):
            z[i] = bias + dot(dtype, layer.x + i * layer.x_row, layer.weights, layer.inputs)
        return
    shape = plan.rows, vectors_in(dtype, layer.outputs), layer.inputs
    x, w = (layer.x, layer.x_row, size), (layer.weights, layer.outputs * size)
    finish = RECTIFY if hidden and plan.activation == RELU else KEEP
    result = layer.z, layer.z_row, layer.biases, 0, finish
    multiply(dtype, Product(*(shape + x + w + result)), plan.panel_scratch)
    if hidden and plan.activation == TANH:
        for at in range(plan.rows * layer.z_row // size):
            z[at] = tanh(dtype, z[at])


@compiled
def _add_gradient(dtype: Any, plan: Plan, layer: Layer) -> None:
    """dW += Xᵀ·dZ and db += Σ dZ. The first tile starts both from zero."""
    size, first = size_of(dtype), plan.stages & FIRST_TILE
    zeros, stride = plan.constants + CACHE_LINE, layer.gradient_row
    biases = layer.gradient + layer.inputs * stride
    into = layer.gradient, stride, zeros if first else layer.gradient, 0 if first else stride, KEEP
    if layer.z_row == size:  # one output: dWᵀ = dZᵀ·X keeps the vectors full
        db = pointer(biases, dtype)
        total = total_of(pointer(layer.z, dtype), plan.rows) + (0.0 if first else db[0])
        shape = 1, vectors_in(dtype, layer.inputs), plan.rows
        operands = layer.z, 0, size, layer.x, layer.x_row
        multiply(dtype, Product(*(shape + operands + into)), plan.panel_scratch)
        db[0] = total  # last, because it lies in the slack of dW
        return
    vectors, dz = vectors_in(dtype, layer.outputs), (layer.z, layer.z_row)
    x_transposed = layer.inputs, vectors, plan.rows, layer.x, size, layer.x_row
    multiply(dtype, Product(*(x_transposed + dz + into)), plan.panel_scratch)
    ones = 1, vectors, plan.rows, plan.constants, 0, 0
    into = biases, 0, zeros if first else biases, 0, KEEP
    multiply(dtype, Product(*(ones + dz + into)), plan.panel_scratch)


@compiled
def _pass_back(dtype: Any, plan: Plan, layer: Layer) -> None:
    """X becomes (dZ·Wᵀ) × the slope of the activation that made it."""
    size, weights = size_of(dtype), layer.weights
    few = plan.rows <= 2 and layer.outputs >= 64  # transposing would cost more than it saves
    if layer.outputs > 1 and not few:
        weights = layer.transposed
        if plan.stages & FIRST_TILE:
            transpose(dtype, layer.weights, layer.inputs, layer.outputs, weights, layer.x_row)
    shape = plan.rows, vectors_in(dtype, layer.inputs), layer.outputs
    operands = layer.z, layer.z_row, size, weights, layer.x_row
    fused = plan.activation == RELU and layer.outputs <= DEPTH and not few
    target, zeros = layer.x if fused else plan.spare_tile, plan.constants + CACHE_LINE
    into = target, layer.x_row, zeros, 0, GATE if fused else KEEP
    if few:
        for j in range(layer.inputs):
            row = weights + j * layer.outputs * size
            for i in range(plan.rows):
                value = dot(dtype, layer.z + i * layer.z_row, row, layer.outputs)
                pointer(target + i * layer.x_row, dtype)[j] = value
    else:
        multiply(dtype, Product(*(shape + operands + into)), plan.panel_scratch)
    if not fused:
        x, incoming = pointer(layer.x, dtype), pointer(target, dtype)
        for at in range(plan.rows * layer.x_row // size):
            slope = dtype(x[at] > 0) if plan.activation == RELU else dtype(1) - x[at] * x[at]
            x[at] = incoming[at] * slope


@cache
def network_kernel(precision: np.dtype) -> int:
    """The address of a kernel that takes a `Plan` and does the stages that it names."""
    dtype = precision.type

    def run_stages(words: Any) -> None:
        plan, header = Plan(*read_tuple(words, PLAN_LIKE)), address_of(words, np.int64)
        floats = pointer(header, np.float64)
        if plan.stages & SCREEN:  # a saturated or dead unit would hide an infinite input
            bottom = _layer(header, 0)
            count = plan.rows * bottom.x_row // size_of(dtype)
            floats[_LOSS_SUM] += _nan_unless_finite(dtype, pointer(bottom.x, dtype), count)
        if plan.stages & FORWARD:
            for index in range(plan.layers):
                _forward(dtype, plan, _layer(header, index), index < plan.layers - 1)
        if plan.stages & SCORE:
            floats[_LOSS_SUM] += score(dtype, plan, _layer(header, plan.layers - 1), floats[_SCALE])
        if plan.stages & BACKWARD:
            for index in range(plan.layers - 1, -1, -1):
                _add_gradient(dtype, plan, _layer(header, index))
                if index:
                    _pass_back(dtype, plan, _layer(header, index))

    return compile_kernel(run_stages, f"network_{dtype.__name__}")
