"""The losses. Each turns a tile of scores into its gradient, and returns the weighted loss.

A label that is out of range makes the loss NaN; errors.py then finds the row.
"""

import math
from typing import Any

import numpy as np

from fastopt.kernels.elementary import exp_negative, log1p_fraction
from fastopt.kernels.linalg.matmul import size_of
from fastopt.kernels.linalg.tiles import total_of
from fastopt.models.plan import LOGISTIC, SOFTMAX, Layer, Plan
from fastopt.runtime.compiler import compiled
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar


@scalar
def logistic(dtype: Any, z: float, y: float) -> tuple[float, float]:
    """Cross-entropy of σ(z) against y in [0, 1], and its slope σ(z) − y."""
    zero, one = dtype(0), dtype(1)
    e = exp_negative(dtype, -abs(z))
    loss = (z * (one - y) if z > zero else -z * y) + log1p_fraction(dtype, e)
    valid = (y >= zero) & (y <= one)
    return loss if valid else dtype(np.nan), (one if z > zero else e) / (one + e) - y


@scalar
def squared(dtype: Any, z: float, y: float) -> tuple[float, float]:
    error = z - y
    return error * error, error + error


@compiled
def _score_run(dtype: Any, loss: int, z: Any, y: Any, count: int) -> None:
    """Slopes replace the scores and losses replace the targets."""
    if loss == LOGISTIC:
        for i in range(count):
            y[i], z[i] = logistic(dtype, z[i], y[i])
    else:
        for i in range(count):
            y[i], z[i] = squared(dtype, z[i], y[i])


@compiled
def _score_softmax(dtype: Any, plan: Plan, top: Layer, y: Any, slopes: Any) -> None:
    """Weighted slopes replace the scores and losses replace the labels."""
    z, stride = pointer(top.z, dtype), top.z_row // size_of(dtype)
    chosen = pointer(plan.row_scratch + plan.rows * size_of(dtype), dtype)
    for i in range(plan.rows):
        row = pointer(top.z + i * top.z_row, dtype)
        largest = row[0]
        for j in range(1, top.outputs):
            largest = row[j] if row[j] > largest else largest
        for j in range(top.outputs):
            row[j] -= largest
        valid = 0 <= y[i] < top.outputs and y[i] == np.rint(y[i])
        chosen[i] = row[int(y[i])] if valid else dtype(np.nan)
    for at in range(plan.rows * stride):
        z[at] = exp_negative(dtype, -abs(z[at]))  # abs, because the slack holds anything
    for i in range(plan.rows):
        row = pointer(top.z + i * top.z_row, dtype)
        total = total_of(row, top.outputs)
        factor = dtype(slopes[i] / total)
        for j in range(top.outputs):
            row[j] *= factor
        if chosen[i] == chosen[i]:
            row[int(y[i])] -= slopes[i]
        y[i] = math.log(dtype(total)) - chosen[i]


@compiled
def _row_weights(dtype: Any, plan: Plan, classes: int, out: Any) -> None:
    y, given = pointer(plan.targets, dtype), pointer(plan.weights, dtype)
    table = pointer(plan.class_weights, np.float64)
    for i in range(plan.rows):
        out[i] = given[i]
    if plan.class_weights:
        for i in range(plan.rows):
            if plan.loss == LOGISTIC:
                out[i] *= table[0] + (table[1] - table[0]) * y[i]
            elif 0 <= y[i] < classes:
                out[i] *= table[int(y[i])]


@compiled
def score(dtype: Any, plan: Plan, top: Layer, scale: float) -> float:
    """Σ weight·loss over the tile. The scores become scale·weight·slope; targets are used up."""
    size, rows = size_of(dtype), plan.rows
    y, z = pointer(plan.targets, dtype), pointer(top.z, dtype)
    weights = pointer(plan.row_scratch + 2 * rows * size, dtype)
    slopes = pointer(plan.row_scratch, dtype)
    _row_weights(dtype, plan, top.outputs, weights)
    for i in range(rows):
        slopes[i] = dtype(scale) * weights[i]
    if plan.loss == SOFTMAX:
        _score_softmax(dtype, plan, top, y, slopes)
    elif top.outputs == 1:
        _score_run(dtype, plan.loss, z, y, rows)
        for i in range(rows):
            z[i] *= slopes[i]
    else:
        # Targets are padded like the scores, so that one run covers the tile.
        _score_run(dtype, plan.loss, z, y, rows * top.z_row // size)
        for i in range(rows):
            row = pointer(top.z + i * top.z_row, dtype)
            for j in range(top.outputs):
                row[j] *= slopes[i]
            y[i] = total_of(pointer(plan.targets + i * top.z_row, dtype), top.outputs)
    for i in range(rows):
        y[i] *= weights[i]
    return total_of(y, rows)
