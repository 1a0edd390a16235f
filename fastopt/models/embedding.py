"""Layers that set learnt values for a row's ids beside its features."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import size_of
from fastopt.kernels.linalg.runs import copy_run, prefetch_run
from fastopt.kernels.update.rows import RowBuffer
from fastopt.models.layer import Layer, Offset, Placed, Space, Tile
from fastopt.models.ops import BACKWARD, LOSS_SUM, read_op
from fastopt.runtime.compiler import compile_kernel
from fastopt.runtime.devices import aligned_zeros
from fastopt.runtime.intrinsics import pointer

_SPREAD = 0.05  # small, so that an id that training never met says little
_LOOKUP_WORK = 256


@dataclass(frozen=True)
class Widen(Layer):
    """Makes room for so many more columns, which the next layers fill in place."""

    more: int

    def kernel(self, dtype: Any) -> int:
        return _widen_kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        return Placed(space.tile(x.width + self.more), {"flags": x.wants_gradient})


@cache
def _widen_kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        backward = plan.stage == BACKWARD
        for i in range(plan.rows if op.flags or not backward else 0):
            x, z = op.x + i * op.x_row, op.z + i * op.z_row
            copy_run(dtype, x if backward else z, z if backward else x, op.inputs)

    return compile_kernel(run, f"widen_{dtype.__name__}")


@dataclass(frozen=True)
class Embedding(Layer):
    """From `column` on, writes the row of a table that one field of the ids names."""

    field: int
    count: int
    width: int
    column: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"embeddings": (self.count, self.width)}

    def work(self) -> int:
        return _LOOKUP_WORK + 8 * self.width

    def initialise(self, params: Mapping[str, np.ndarray], random: np.random.Generator) -> None:
        table = params["embeddings"]
        random.standard_normal(dtype=table.dtype, out=table)
        table *= _SPREAD

    def kernel(self, dtype: Any) -> int:
        return _kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        values = aligned_zeros(space.batch_rows * self.width * space.itemsize).view(space.dtype)
        indices = np.zeros(space.batch_rows, np.int64)
        rows = RowBuffer(indices, values.reshape(-1, self.width), space.rows_in_batch)
        fields = {
            "weights": params["embeddings"],
            "height": self.count,
            "width": self.width,
            "column": self.column,
            "source": Offset(space.ids.start + 8 * self.field),
            "source_row": space.ids.stride,
            "indices": indices,
            "gradient": values,
        }
        return Placed(x, fields, rows={"embeddings": rows})


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        row, own = op.width * size_of(dtype), op.x + op.column * size_of(dtype)
        backward = plan.stage == BACKWARD
        ids = pointer(op.indices + 8 * plan.batch_row if backward else plan.row_scratch, np.int64)
        for i in range(plan.rows):
            given = pointer(op.source + i * op.source_row, np.float64)[0]
            if not 0 <= given < op.height:
                given, pointer(op.plan, np.float64)[LOSS_SUM] = 0, np.nan
            ids[i] = given
            if backward:
                copy_run(
                    dtype, op.gradient + (plan.batch_row + i) * row, own + i * op.x_row, op.width
                )
            else:
                prefetch_run(op.weights + ids[i] * row, row)
        for i in range(0 if backward else plan.rows):
            copy_run(dtype, own + i * op.x_row, op.weights + ids[i] * row, op.width)

    return compile_kernel(run, f"embedding_{dtype.__name__}")
