"""An optimizer's state: step counts and slots in one allocation, on the parameters' device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.kernels._views import layout_of
from fastopt.kernels.devices import carve, device_for, host
from fastopt.kernels.variant import DTYPES


def _packed_like(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Gapless strides with the axes in the same order, so that both are walked as one run."""
    packed = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(strides[axis]), -axis)):
        packed[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(packed)


class State:
    """Zeroed state for one group. `arrays[slot][parameter]` is what the kernels update."""

    def __init__(self, params: Sequence[Any], slots: tuple[str, ...]) -> None:
        self.slots = slots
        self._owner = params[0] if params else None
        layouts = [layout_of(param) for param in params]
        self._device = device_for(layouts[0][0]) if params else host
        self._formats = [
            (DTYPES[itemsize], shape, _packed_like(shape, strides, itemsize))
            for _, itemsize, shape, strides in layouts
        ]
        sizes = [itemsize * math.prod(shape) for _, itemsize, shape, _ in layouts]
        # The step counts come first: an int64 for each parameter.
        offsets, self._nbytes = carve([8 * len(params), *sizes * len(slots)])
        self._offsets = offsets[1:]
        self._memory = self._device.zeros(self._nbytes, self._owner)
        self.counters_address = self._device.address(self._memory)
        self.arrays = self._views(self._device, self._memory)

    def _views(self, device: Any, memory: Any) -> list[list[Any]]:
        offsets = iter(self._offsets)
        return [
            [device.view(memory, next(offsets), *format_) for format_ in self._formats]
            for _ in self.slots
        ]

    def _entries(self, memory: np.ndarray) -> tuple[np.ndarray, list[list[np.ndarray]]]:
        return memory[: 8 * len(self._formats)].view(np.int64), self._views(host, memory)

    def export(self) -> dict[str, Any]:
        """NumPy copies, whatever the device."""
        steps, arrays = self._entries(self._device.download(self._memory, self._owner))
        return {"steps": steps, "slots": dict(zip(self.slots, arrays, strict=True))}

    def restore(self, saved: Mapping[str, Any], names: Any) -> None:
        """Take over what `export` gave. Nothing changes unless all of it fits."""
        memory = np.zeros(self._nbytes, np.uint8)
        steps, arrays = self._entries(memory)
        counts = np.asarray(saved["steps"])
        if counts.shape != steps.shape:
            raise ValueError(f"the saved state has {counts.size} parameters, not {len(steps)}")
        if counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0):
            raise ValueError(f"the saved step counts must be integers from 0 up, got {counts}")
        steps[...] = counts
        for slot, targets in zip(self.slots, arrays, strict=True):
            sources = saved["slots"].get(slot, ())
            if len(sources) != len(targets):
                raise ValueError(f"the saved state lacks {slot!r} for some parameters")
            for index, (target, source) in enumerate(zip(targets, sources, strict=True)):
                if np.shape(source) != target.shape:
                    raise ValueError(
                        f"the saved state {slot!r} of parameter {names[index]} has shape "
                        f"{np.shape(source)}; expected {target.shape}"
                    )
                target[...] = source
        self._device.upload(self._memory, memory, self._owner)
