"""Clipping by the joint norm of all gradients."""

import math
from typing import Any

import numpy as np

from fastopt.kernels.update._update import CONTROL
from fastopt.kernels.update._worklist import Worklist
from fastopt.runtime.devices import HOST, device_for
from fastopt.support.ranges import Range, whole

LIMITS = Range(0, math.inf, closed=True)
MOST_SKIPS = 100  # in a row; a run that has not recovered by then never will


class Clip:
    """A limit on the gradient norm, and what it has seen.

    Its numbers live beside the parameters, so on a GPU only reading them waits for the device.
    Pascanu et al. (2013), [On the difficulty of training Recurrent Neural
    Networks](https://arxiv.org/abs/1211.5063).

    Args:
        max_norm: The limit. `math.inf` only measures and skips.
        skipped: The steps skipped so far, when restoring one.
        norm: The last norm, when restoring one.
    """

    def __init__(self, max_norm: float, skipped: int = 0, norm: float | None = None) -> None:
        self._max_norm = LIMITS.check("clip_norm", max_norm)
        if self.max_norm == 0:
            raise ValueError("clip_norm=0 would zero every gradient; pass None for no clipping")
        known = {"norm": -1 if norm is None else norm, "max_norm": self.max_norm, "culprit": -1}
        values = np.zeros(len(CONTROL))
        for name, value in (known | {"skipped": whole("skipped", skipped, 0)}).items():
            values[CONTROL[name]] = value
        self._place(HOST, values)

    @property
    def max_norm(self) -> float:
        return self._max_norm

    def _place(self, number: int, values: np.ndarray) -> None:
        device = device_for(number)
        memory = device.zeros(values.nbytes)
        alarm, values.view(np.int64)[CONTROL["alarm"]] = device.alarm(
            memory, 8 * CONTROL["in_a_row"]
        )
        self._alarm = alarm.data
        device.upload(memory, values.view(np.uint8))
        self._number, self._device, self._memory = number, device, memory
        self._address = device.address(memory)

    def _read(self) -> np.ndarray:
        return self._device.download(self._memory, 8 * len(CONTROL)).view(np.float64)

    def attach(self, worklist: Worklist) -> None:
        if worklist.device != self._number:
            self._place(worklist.device, self._read())
        worklist.clip_with(self._memory, self._address)

    def check_progress(self, worklist: Worklist) -> None:
        """After a step: raise if too many in a row were skipped. A GPU is not waited for."""
        if self._alarm[0] >= MOST_SKIPS:
            count, culprit = map(int, self._alarm)
            try:
                where = "another shard or device" if culprit < 0 else worklist.label(culprit)
            except IndexError:  # on a GPU, the news is of an earlier step
                where = "a parameter"
            raise FloatingPointError(
                f"clip_norm has skipped {count} steps in a row, because the gradient of {where} "
                "is not finite. Look for NaN or infinity in the data, the weights and the loss"
            )

    @property
    def has_culprit(self) -> bool:
        return self._alarm[1] >= 0

    def norm_in_place(self) -> Any:
        """An array of one float64 on the device, for a framework to join other shards' norms to."""
        return self._device.view(self._memory, 8 * CONTROL["norm"], np.float64, (1,), (8,))

    @property
    def norm(self) -> float | None:
        """Of the last step, before clipping."""
        norm = float(self._read()[CONTROL["norm"]])
        return None if norm < 0 else norm

    @property
    def skipped(self) -> int:
        return int(self._read()[CONTROL["skipped"]])

    def state_dict(self) -> dict[str, Any]:
        return {"max_norm": self.max_norm, "skipped": self.skipped, "norm": self.norm}

    def __reduce__(self) -> tuple[Any, ...]:
        return Clip, tuple(self.state_dict().values())
