"""A learnt factor for each input, by which a model can play a column up or down as a whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.models.layer import Layer, Placed, Space, Tile
from fastopt.models.ops import BACKWARD, read_op
from fastopt.runtime.compiler import compile_kernel
from fastopt.runtime.intrinsics import pointer


@dataclass(frozen=True)
class InputScale(Layer):
    width: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"scales": (self.width,)}

    def initialise(self, params: Mapping[str, np.ndarray], random: np.random.Generator) -> None:
        params["scales"][...] = 1

    def kernel(self, dtype: Any) -> int:
        return _kernel(dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        row = self.width * space.itemsize
        gradient = space.reserve(row)
        fields = {"weights": params["scales"], "gradient": gradient}
        return Placed(space.tile(self.width), fields, {"scales": (gradient, row)})


@cache
def _kernel(dtype: Any) -> int:
    def run(words: Any) -> None:
        op, plan = read_op(words)
        scales, gradient = pointer(op.weights, dtype), pointer(op.gradient, dtype)
        for j in range(op.inputs if plan.stage == BACKWARD and plan.first_tile else 0):
            gradient[j] = 0
        for i in range(plan.rows):
            x, z = pointer(op.x + i * op.x_row, dtype), pointer(op.z + i * op.z_row, dtype)
            if plan.stage == BACKWARD:
                for j in range(op.inputs):
                    gradient[j] += x[j] * z[j]
            else:
                for j in range(op.inputs):
                    z[j] = x[j] * scales[j]

    return compile_kernel(run, f"input_scale_{dtype.__name__}")
