"""Clipping by the joint norm of all gradients."""

import math
from typing import Any

import numpy as np

from fastopt.kernels._table import Table
from fastopt.kernels.devices import HOST, device_for
from fastopt.kernels.recipe import MAX_NORM, SKIPPED, SQUARED_NORM
from fastopt.ranges import Range, whole

_LIMITS = Range(0, math.inf, closed=True)


class Clip:
    """A limit on the gradient norm, and what it has seen. `math.inf` only measures and skips.

    Its numbers live beside the parameters, so on a GPU only reading them waits for the device.
    """

    def __init__(self, max_norm: float, skipped: int = 0, norm: float | None = None) -> None:
        self._max_norm = _LIMITS.check("clip_norm", max_norm)
        if self.max_norm == 0:
            raise ValueError("clip_norm=0 would zero every gradient; pass None for no clipping")
        values = np.empty(3)
        values[SQUARED_NORM] = -1 if norm is None else norm * norm
        values[SKIPPED], values[MAX_NORM] = whole("skipped", skipped, 0), self.max_norm
        self._place(HOST, values)

    @property
    def max_norm(self) -> float:
        return self._max_norm

    def _place(self, number: int, values: np.ndarray) -> None:
        device = device_for(number)
        memory = device.zeros(values.nbytes)
        device.upload(memory, values.view(np.uint8))
        self._number, self._device, self._memory = number, device, memory
        self._address = device.address(memory)

    def _read(self) -> np.ndarray:
        return self._device.download(self._memory, 24).view(np.float64)

    def attach(self, table: Table) -> None:
        if table.device != self._number:
            self._place(table.device, self._read())
        table.clip_with(self._memory, self._address)

    def squared_norm(self) -> Any:
        """An array of one float64 on the device, for a framework to add other shards' sums to."""
        return self._device.view(self._memory, 8 * SQUARED_NORM, np.float64, (1,), (8,))

    @property
    def norm(self) -> float | None:
        """Of the last step, before clipping."""
        squared = self._read()[SQUARED_NORM]
        return None if squared < 0 else math.sqrt(squared)

    @property
    def skipped(self) -> int:
        return int(self._read()[SKIPPED])

    def state_dict(self) -> dict[str, Any]:
        return {"max_norm": self.max_norm, "skipped": self.skipped, "norm": self.norm}

    def __reduce__(self) -> tuple[Any, ...]:
        return Clip, tuple(self.state_dict().values())
