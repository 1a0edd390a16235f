"""Dropout. A mask is a hash of the layer, the step and the row, so it is never stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import size_of
from fastopt.models.layer import Layer, Placed, Space, Tile
from fastopt.models.ops import PREDICT, read_op
from fastopt.runtime.compiler import compile_kernel
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar

u32, u64 = np.uint32, np.uint64


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes a share `rate` of the values in place, and scales up the rest."""

    rate: float
    salt: int

    def kernel(self, dtype: Any) -> int:
        return _kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        return Placed(x, {"settings": np.array([self.rate]), "salt": self.salt})


@scalar
def _mix64(key: Any) -> Any:
    """SplitMix64's finaliser (Steele, Lea and Flood, 2014)."""
    key = (key ^ (key >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> u64(27))) * u64(0x94D049BB133111EB)
    return key ^ (key >> u64(31))


@scalar
def _mix32(key: Any, salt: Any) -> Any:
    """With MurmurHash3's multipliers. The casts keep Numba from widening the vectors' lanes."""
    key = u32(u32(key ^ (key >> u32(16))) * u32(0x85EBCA6B))
    return u32(u32(key ^ (key >> u32(13)) ^ salt) * u32(0xC2B2AE35))


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        if plan.stage == PREDICT or plan.step < 0:
            return
        rate, rows = pointer(op.settings, np.float64)[0], pointer(plan.row_numbers, np.int64)
        least, gain = u32(rate * 2.0**32), dtype(1 / (1 - rate))
        of_step = _mix64(u64(op.salt) + _mix64(u64(plan.step)))
        for i in range(plan.rows):  # forward and backward alike
            key, x = _mix64(of_step + u64(rows[i])), pointer(op.x + i * op.x_row, dtype)
            first, salt = u32(key), u32(key >> u64(32))
            for j in range(op.x_row // size_of(dtype)):
                x[j] *= gain if _mix32(u32(first + u32(j)), salt) >= least else dtype(0)

    return compile_kernel(run, f"dropout_{dtype.__name__}")
