"""The softmax loss, which unlike the others couples the scores of a row."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastopt.kernels.elementary import exp_negative
from fastopt.kernels.linalg.matmul import size_of
from fastopt.kernels.linalg.tiles import total_of
from fastopt.models.loss import Loss
from fastopt.runtime.intrinsics import pointer
from fastopt.support.ranges import BelowOne
from fastopt.support.scalar import scalar


def _by_rows(z: float, y: float, smoothing: BelowOne = 0.0) -> float:
    raise NotImplementedError("softmax works on whole rows")


@dataclass(frozen=True, repr=False)
class Softmax(Loss):
    name: str = "softmax"
    value: Any = _by_rows
    slope: Any = _by_rows
    task: str = "classes"

    _tasks = ("classes",)  # type: ignore[assignment]

    @property
    def has_link(self) -> bool:
        return True

    def invalid(self, y: np.ndarray, outputs: int) -> tuple[np.ndarray, str]:
        bad = ~((y >= 0) & (y < outputs)) | (y.astype(np.float64) % 1 != 0)
        return bad, f"softmax needs integers from 0 to {outputs - 1}"

    def tile_functions(self, dtype: Any) -> tuple[Any, Any]:
        @scalar
        def shift(row: Any, count: int) -> None:
            largest = row[0]
            for j in range(1, count):
                largest = row[j] if row[j] > largest else largest
            for j in range(count):
                row[j] -= largest

        @scalar
        def exponentiate(op: Any, plan: Any) -> None:
            z = pointer(op.x, dtype)
            for at in range(plan.rows * op.x_row // size_of(dtype)):
                z[at] = exp_negative(-abs(z[at]))  # abs, because the slack holds anything

        @scalar
        def normalise(row: Any, count: int, to: float) -> float:
            total = total_of(row, count)
            factor = dtype(to / total)
            for j in range(count):
                row[j] *= factor
            return total

        @scalar
        def score(op: Any, plan: Any, losses: Any, scales: Any) -> None:
            y, smoothing = pointer(plan.targets, dtype), dtype(pointer(op.settings, np.float64)[0])
            share = smoothing / dtype(op.inputs)
            for i in range(plan.rows):
                row = pointer(op.x + i * op.x_row, dtype)
                shift(row, op.inputs)
                valid = 0 <= y[i] < op.inputs and y[i] == np.rint(y[i])
                losses[i] = row[int(y[i])] if valid else dtype(np.nan)
                if smoothing:
                    losses[i] += share * total_of(row, op.inputs) - smoothing * losses[i]
            exponentiate(op, plan)
            for i in range(plan.rows):
                row = pointer(op.x + i * op.x_row, dtype)
                total = normalise(row, op.inputs, scales[i])
                if losses[i] == losses[i]:
                    row[int(y[i])] -= scales[i] * (dtype(1) - smoothing)
                for j in range(op.inputs if smoothing else 0):
                    row[j] -= scales[i] * share
                losses[i] = math.log(dtype(total)) - losses[i]

        @scalar
        def link(op: Any, plan: Any) -> None:
            for i in range(plan.rows):
                shift(pointer(op.x + i * op.x_row, dtype), op.inputs)
            exponentiate(op, plan)
            for i in range(plan.rows):
                normalise(pointer(op.x + i * op.x_row, dtype), op.inputs, 1.0)

        return score, link
