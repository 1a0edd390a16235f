"""Carries a loader's rows to a GPU through pinned memory, one chunk ahead of the consumer."""

import math
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from fastopt.data._order import Order
from fastopt.data.dataset import Dataset
from fastopt.runtime.cuda.allocators import empty
from fastopt.runtime.cuda.driver import Allocation, Context, Event, call, cu, initialise
from fastopt.runtime.cuda.streams import current_streams
from fastopt.runtime.devices import carve


@cache
def _copy_stream(number: int) -> tuple[Context, int]:
    context = Context(number)
    with context:
        flags = cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        return context, int(call(cu.cuStreamCreate, flags))


class _Buffer:
    """Pinned arrays for one chunk, and the event after which they may be filled again."""

    def __init__(self, context: Context, shapes: list[tuple[tuple[int, ...], np.dtype]]) -> None:
        self.shapes = shapes
        offsets, total = carve([math.prod(shape) * dtype.itemsize for shape, dtype in shapes])
        memory = np.asarray(Allocation(context, total, pinned=True))
        self.arrays = [np.ndarray(*s, memory, at) for s, at in zip(shapes, offsets, strict=True)]
        with context:
            self.copied, self.allocated = Event(), Event()


class Uploader:
    """Batches are made by the consumer's own allocator, so that they are its to keep or free.

    They are torch tensors for a torch.device, and CuPy arrays for a cupy.cuda.Device. For "cuda"
    or "cuda:1" they are torch's if the program has imported torch, and otherwise CuPy's.
    """

    def __init__(self, device: Any) -> None:
        library = type(device).__module__.partition(".")[0]
        name = f"cuda:{device.id}" if library == "cupy" else str(device)
        if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
            raise ValueError(f'device must be "cpu", "cuda" or like "cuda:1", got {device!r}')
        if library not in ("torch", "cupy"):
            library = "torch" if "torch" in sys.modules or not find_spec("cupy") else "cupy"
        initialise()  # a missing driver is the first thing to report
        if library not in sys.modules and not find_spec(library):
            raise ImportError("batches on a GPU are torch tensors or CuPy arrays: install either")
        self._library = library
        self.number = int(match[1]) if match[1] else self._current_device()
        _copy_stream(self.number)
        self._idle: list[list[_Buffer]] = []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_idle": []}

    def _current_device(self) -> int:
        module = import_module(self._library)
        return module.cuda.current_device() if self._library == "torch" else module.cuda.Device().id

    def chunks(
        self, data: Dataset, order: Order, spans: Iterator[tuple[int, int]], most: int
    ) -> Iterator[list[Any]]:
        """Device arrays for each (position, count) of at most `most` rows."""
        context, stream = _copy_stream(self.number)
        shapes = [((most, *source.shape), source.dtype) for source in data.sources]
        buffers = self._idle.pop() if self._idle else []
        if not buffers or buffers[0].shapes != shapes:  # a loader's share can change with its ranks
            buffers = [_Buffer(context, shapes) for _ in "ab"]
        ahead: tuple[list[Any], _Buffer] | None = None
        try:
            for index, (position, count) in enumerate(spans):
                ready, buffer = ahead, buffers[index % 2]
                with context:
                    buffer.copied.wait()
                with data.reading(len(data)):
                    data.take(order, position, count, buffer.arrays)
                hosts = [array[:count] for array in buffer.arrays]
                made = [empty(self._library, host.shape, host.dtype, self.number) for host in hosts]
                arrays, addresses = zip(*made, strict=True)
                ahead = list(arrays), buffer
                with context:
                    # The allocator may hand out memory that queued work of its stream still uses.
                    buffer.allocated.record(current_streams(ahead[0], self.number)[0])
                    buffer.allocated.hold(stream)
                    for host, address in zip(hosts, addresses, strict=True):
                        if host.size:
                            call(
                                cu.cuMemcpyHtoDAsync, address, host.ctypes.data, host.nbytes, stream
                            )
                    buffer.copied.record(stream)
                if ready:
                    yield self._hand_over(context, *ready)
            if ahead:
                ready, ahead = ahead, None
                yield self._hand_over(context, *ready)
        finally:
            if ahead:  # the loop was left early: the copy must land before its target is freed
                with context:
                    ahead[1].copied.wait()
            self._idle.append(buffers)

    def _hand_over(self, context: Context, arrays: list[Any], buffer: _Buffer) -> list[Any]:
        with context:
            buffer.copied.hold(current_streams(arrays, self.number)[0])
        return arrays
