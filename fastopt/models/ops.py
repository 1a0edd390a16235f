"""The words through which the engine and compiled layers talk. _engine.pxd defines them."""

from typing import Any

import numpy as np

from fastopt.models._engine import OP_FIELDS, PLAN_FIELDS, STAGES
from fastopt.runtime.intrinsics import pointer, read_tuple, struct_type
from fastopt.support.scalar import scalar

Plan, Op = struct_type("Plan", PLAN_FIELDS, __name__), struct_type("Op", OP_FIELDS, __name__)
PREDICT, FORWARD, BACKWARD, SCORE, LINK = STAGES
LOSS_SUM, SCALE = PLAN_FIELDS.index("loss_sum"), PLAN_FIELDS.index("scale")  # float64s
_PLAN_LIKE, _OP_LIKE = (0,) * len(PLAN_FIELDS), (0,) * len(OP_FIELDS)


@scalar
def read_op(words: Any) -> tuple[Any, Any]:
    """The op that a kernel was called with, and its thread's plan."""
    op = Op(*read_tuple(words, _OP_LIKE))
    return op, Plan(*read_tuple(pointer(op.plan, np.int64), _PLAN_LIKE))


@scalar
def enter_users_code(op: Any) -> float:
    """Numba can only print what a kernel raises, so the loss is NaN until `leave_users_code`."""
    floats = pointer(op.plan, np.float64)
    so_far, floats[LOSS_SUM] = floats[LOSS_SUM], np.nan
    return so_far


@scalar
def leave_users_code(op: Any, loss_sum: float) -> None:
    pointer(op.plan, np.float64)[LOSS_SUM] = loss_sum
