"""An optimizer's state: step counts and slots in one allocation, on the parameters' device."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.kernels.update._worklist import Worklist
from fastopt.kernels.update.formats import BFLOAT16, INT8, axes_in_memory, in_order, packed_bytes
from fastopt.kernels.update.variant import Variant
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


def _array_for(
    variant: Variant, slot: str, number: int, shape: tuple[int, ...], strides: Sequence[int]
) -> tuple[Any, ...] | None:
    """(dtype, shape, strides). NumPy has no bfloat16, so its bits are kept as uint16."""
    if not (stored := variant.stored(slot, number, shape)):
        return None
    if stored[0] is INT8:
        return np.dtype(np.uint8), (packed_bytes(math.prod(shape)),), (1,)
    dtype = np.dtype(np.uint16 if stored[0] is BFLOAT16 else stored[0].name)
    if stored[1] != shape or variant.form(len(shape)).in_c_order:
        strides = range(len(stored[1]), 0, -1)
    return dtype, stored[1], _packed_like(stored[1], strides, dtype.itemsize)


class GroupState:
    """Zeroed state for one group. `arrays[slot][parameter]` is what the kernels update.

    It is None where a parameter has no such slot. `scratch` state is short-lived and not zeroed.
    With an average, `moved_at` has the last step of each row, where the last gradient was `Rows`.
    """

    def __init__(self, params: Sequence[Any], variant: Variant, scratch: bool = False) -> None:
        self.slots, self._count = variant.slots, len(params)
        layouts = [layout_of(param) for param in params]
        self._device = device_for(layouts[0][0]) if params else host
        self._formats: list[list[Any]] = [
            [_array_for(variant, slot, *layout[1:]) for layout in layouts] for slot in self.slots
        ]
        sizes = [f[0].itemsize * math.prod(f[1]) for slot in self._formats for f in slot if f]
        # The step counts come first: an int64 for each parameter.
        offsets, self.nbytes = carve([8 * len(params), *sizes])
        self._offsets = offsets[1:]
        device, size = self._device, self.nbytes
        self._memory = device.scratch(size, params[0]) if scratch and params else device.zeros(size)
        self.counters = device.view(self._memory, 0, np.int64, (len(params),), (8,))
        self.plain_arrays = self._views(self._device, self._memory)
        self.moved_at: dict[int, Any] = {}
        self._ndims = [len(layout[2]) for layout in layouts]
        coded = variant.state_dtype == INT8.name
        self._order([axes_in_memory(*layout[2:]) if coded else None for layout in layouts])

    def _order(self, axes: list[Any]) -> None:
        self._axes, self.arrays = axes, self.plain_arrays
        if any(axes):
            self.arrays = [
                [
                    in_order(array, order)
                    if array is not None and array.dtype == np.uint8
                    else array
                    for array, order in zip(slot, axes, strict=True)
                ]
                for slot in self.plain_arrays
            ]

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
        return [
            [f and device.view(memory, next(offsets), *f) for f in slot] for slot in self._formats
        ]

    def steps(self) -> np.ndarray:
        """How many steps each parameter has taken."""
        return self._device.download(self._memory, 8 * self._count).view(np.int64)

    def _entries(self, memory: np.ndarray) -> tuple[np.ndarray, list[list[np.ndarray]]]:
        return memory[: 8 * self._count].view(np.int64), self._views(host, memory)

    def undoer(self) -> Callable[[], None]:
        """A function that puts it back as it is now. It costs a copy of the bytes, and no more."""
        memory = self._device.download(self._memory, self.nbytes)
        moved_at = {at: self.read_moved_at(at) for at in self.moved_at}

        def undo() -> None:
            self._device.upload(self._memory, memory)
            self.moved_at = {at: self._device.put(rows) for at, rows in moved_at.items()}

        return undo

    def export(self) -> dict[str, Any]:
        """NumPy copies, whatever the device."""
        steps, arrays = self._entries(self._device.download(self._memory, self.nbytes))
        saved = {"steps": steps, "slots": dict(zip(self.slots, arrays, strict=True))}
        if any(self._axes):
            saved["axes"] = [order and list(order) for order in self._axes]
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
                if target is None:
                    continue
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
        axes = list(saved.get("axes") or [None] * self._count)
        if len(axes) != self._count or any(
            order and sorted(order) != list(range(ndim))
            for order, ndim in zip(axes, self._ndims, strict=True)
        ):
            raise ValueError("the saved 'axes' do not fit the parameters")
        self._order(axes)
        self._device.upload(self._memory, memory)
        self.moved_at = {at: self._device.put(rows) for at, rows in moved_at.items()}
