"""What an activation consists of, and the layer that applies one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.matmul import size_of
from fastopt.models.declaration import Declaration
from fastopt.models.layer import Layer, Placed, Space, Tile
from fastopt.models.ops import FORWARD, PREDICT, enter_users_code, leave_users_code, read_op
from fastopt.runtime.compiler import compile_kernel
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import fresh_scalar


@dataclass(frozen=True, repr=False)
class Activation(Declaration, Layer):
    """Two functions of one number, which Numba compiles.

    They are compiled side by side, so what they share is worked out once.

    Args:
        name: What messages and saved models call it.
        value: `value(z)`.
        slope: `slope(z)`, its derivative.
        exact: False says that the slope is meant to differ from the derivative, so it is not
            checked.
        one_sided: Whether negative inputs give about zero, as with ReLU. That calls for larger
            initial weights.
    """

    one_sided: bool = False

    def __repr__(self) -> str:
        return self.name

    def kernel(self, dtype: Any) -> int:
        with self._compiling():
            return _kernel(self, self.token, dtype)

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        return Placed(space.tile(x.width), {})


@cache
def _kernel(activation: Activation, token: object, dtype: Any) -> int:
    value, slope = fresh_scalar(activation.value), fresh_scalar(activation.slope)

    def run(words: Any) -> None:
        op, plan = read_op(words)
        x, z = pointer(op.x, dtype), pointer(op.z, dtype)
        count = plan.rows * op.x_row // size_of(dtype)
        loss_sum = enter_users_code(op)
        if plan.stage == PREDICT:
            for at in range(count):
                z[at] = value(x[at])
        elif plan.stage == FORWARD:  # the slope waits in x's tile, which nothing else reads again
            for at in range(count):
                z[at], x[at] = value(x[at]), slope(x[at])
        else:
            for at in range(count):
                x[at] *= z[at]
        leave_users_code(op, loss_sum)

    return compile_kernel(run, f"{activation.name}_{dtype.__name__}", (value, slope))
