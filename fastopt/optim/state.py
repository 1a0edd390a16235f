"""An optimizer's state: step counts and slots in one allocation, on the parameters' device."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.kernels.update._worklist import Worklist
from fastopt.kernels.update.formats import BFLOAT16, INT8, Format, packed_bytes
from fastopt.kernels.update.variant import FIRST_SLOT, Variant
from fastopt.rules.definition import AVERAGE
from fastopt.runtime._views import layout_of
from fastopt.runtime.devices import carve, device_for, host


def _packed_like(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Gapless strides with the axes in the same order, so that both are walked as one run."""
    packed = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(strides[axis]), -axis)):
        packed[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(packed)


def check_params(groups: Iterable[tuple[Any, list[Any]]]) -> None:
    """Run every check of a step on (names, parameters), with each as its own gradient."""
    worklist = Worklist()
    for names, params in groups:
        worklist.add(None, np.zeros(0), names, params, params, [], (1,) * len(params))
    worklist.check()


def _array_for(format_: Format, shape: Sequence[int], strides: Sequence[int]) -> tuple[Any, ...]:
    """(dtype, shape, strides). NumPy has no bfloat16, so its bits are kept as uint16."""
    if format_ is INT8:
        return np.dtype(np.uint8), (packed_bytes(math.prod(shape)),), (1,)
    dtype = np.dtype(np.uint16 if format_ is BFLOAT16 else format_.name)
    return dtype, shape, _packed_like(shape, strides, dtype.itemsize)


class GroupState:
    """Zeroed state for one group. `arrays[slot][parameter]` is what the kernels update.

    `scratch` state is short-lived and not zeroed. With an average, `moved_at` has the last step of
    each row, for the parameters whose last gradient was `Rows`.
    """

    def __init__(self, params: Sequence[Any], variant: Variant, scratch: bool = False) -> None:
        self.slots, self._count = variant.slots, len(params)
        layouts = [layout_of(param) for param in params]
        self._device = device_for(layouts[0][0]) if params else host
        self._formats = [
            [_array_for(variant.specs[number].formats[at], *rest) for _, number, *rest in layouts]
            for at in range(FIRST_SLOT, FIRST_SLOT + len(self.slots))
        ]
        sizes = [d.itemsize * math.prod(shape) for slot in self._formats for d, shape, _ in slot]
        # The step counts come first: an int64 for each parameter.
        offsets, self.nbytes = carve([8 * len(params), *sizes])
        self._offsets = offsets[1:]
        device, size = self._device, self.nbytes
        self._memory = device.scratch(size, params[0]) if scratch and params else device.zeros(size)
        self.counters = device.view(self._memory, 0, np.int64, (len(params),), (8,))
        self.arrays = self._views(self._device, self._memory)
        self.moved_at: dict[int, Any] = {}

    def _height(self, index: int) -> tuple[int, ...]:
        return tuple(self._formats[-1][index][1][:1])

    def track_rows(self, index: int) -> Any:
        if index not in self.moved_at:
            self.moved_at[index] = self._device.put(
                np.full(self._height(index), self.steps()[index])
            )
        return self.moved_at[index]

    def read_moved_at(self, index: int) -> np.ndarray:
        return self._device.get(self.moved_at[index])

    def _views(self, device: Any, memory: Any) -> list[list[Any]]:
        offsets = iter(self._offsets)
        return [[device.view(memory, next(offsets), *f) for f in slot] for slot in self._formats]

    def steps(self) -> np.ndarray:
        """How many steps each parameter has taken."""
        return self._device.download(self._memory, 8 * self._count).view(np.int64)

    def _entries(self, memory: np.ndarray) -> tuple[np.ndarray, list[list[np.ndarray]]]:
        return memory[: 8 * self._count].view(np.int64), self._views(host, memory)

    def export(self) -> dict[str, Any]:
        """NumPy copies, whatever the device."""
        steps, arrays = self._entries(self._device.download(self._memory, self.nbytes))
        saved = {"steps": steps, "slots": dict(zip(self.slots, arrays, strict=True))}
        if self.moved_at:
            saved["moved_at"] = [
                self.read_moved_at(at) if at in self.moved_at else None for at in range(self._count)
            ]
        return saved

    def restore(self, saved: Mapping[str, Any], names: Any) -> None:
        """Take over what `export` gave. Nothing changes unless all of it fits."""
        memory = np.zeros(self.nbytes, np.uint8)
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
                if np.asarray(source).dtype.kind != target.dtype.kind:
                    raise ValueError(f"the saved state {slot!r} should have dtype {target.dtype}")
                target[...] = source
        given = enumerate(saved.get("moved_at", ()) if AVERAGE in self.slots else ())
        moved_at = {at: np.array(rows, np.int64) for at, rows in given if rows is not None}
        for at, rows in moved_at.items():
            fits = at < self._count and rows.shape == self._height(at)
            if not (fits and ((rows >= 0) & (rows <= steps[at])).all()):
                raise ValueError(f"the saved 'moved_at' does not fit parameter {at}")
        self._device.upload(self._memory, memory)
        self.moved_at = {at: self._device.put(rows) for at, rows in moved_at.items()}
