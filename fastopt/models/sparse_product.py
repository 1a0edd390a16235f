"""The first dense layer's product with sparse features, which costs what their entries cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import size_of
from fastopt.kernels.linalg.runs import add_run, copy_run, prefetch_run
from fastopt.kernels.update.rows import RowBuffer
from fastopt.models.layer import Layer, Placed, Space, Tile
from fastopt.models.ops import BACKWARD, read_op
from fastopt.runtime.compiler import compile_kernel
from fastopt.runtime.intrinsics import pointer

_USUAL_WORK = 256  # for each output: some tens of entries, whose rows are not in cache
_BYTES_AHEAD = 4096


@dataclass(frozen=True)
class SparseProduct(Layer):
    """Adds X·W in place, for the rows of W that the `Dense` before it has skipped."""

    outputs: int
    rectifies: bool
    shares_params = True

    def work(self) -> int:
        return _USUAL_WORK * self.outputs

    def kernel(self, dtype: Any) -> int:
        return _kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        listed = space.entries
        values = np.zeros((listed.dense + space.batch_rows, x.width), space.dtype)
        rows = RowBuffer(listed.columns, values, listed.count, listed.places, listed.values)
        fields = {
            "weights": params["weights"],
            "flags": self.rectifies,
            "source": listed.values,
            "starts": listed.starts,
            "indices": listed.columns,
            "gradient": values[listed.dense :],
        }
        return Placed(x._replace(rectified=self.rectifies), fields, rows={"weights": rows})


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        row = op.outputs * size_of(dtype)
        if plan.stage == BACKWARD:
            for i in range(plan.rows):
                target = op.gradient + (plan.batch_row + i) * row
                copy_run(dtype, target, op.z + i * op.z_row, op.outputs)
            return
        starts, ahead = (
            pointer(op.starts + 8 * plan.batch_row, np.int64),
            _BYTES_AHEAD // (row + 64) + 1,
        )
        columns, values = pointer(op.indices, np.int64), pointer(op.source, np.float64)
        last = starts[plan.rows] - 1
        for i in range(plan.rows):
            z = op.z + i * op.z_row
            for at in range(starts[i], starts[i + 1]):
                prefetch_run(op.weights + columns[min(at + ahead, last)] * row, row)
                add_run(dtype, z, z, dtype(values[at]), op.weights + columns[at] * row, op.outputs)
            out = pointer(z, dtype)
            for j in range(op.outputs if op.flags else 0):
                out[j] = dtype(0) if out[j] < 0 else out[j]  # in the form that lets NaN through

    return compile_kernel(run, f"sparse_product_{dtype.__name__}")
