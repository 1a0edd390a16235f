"""Memory on one GPU."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fastopt.runtime._views import DeviceArray
from fastopt.runtime.cuda.allocators import empty, library_of
from fastopt.runtime.cuda.driver import OLDEST_CAPABILITY, Allocation, Context, call, cu


class Gpu:
    """Has the methods of `devices.Host`."""

    def __init__(self, number: int) -> None:
        self.number, self.context = number, Context(number)
        if self.context.capability < OLDEST_CAPABILITY:
            found, needed = (
                "{}.{}".format(*c) for c in (self.context.capability, OLDEST_CAPABILITY)
            )
            raise RuntimeError(
                f"cuda:{number} has compute capability {found}, and fastopt needs {needed} "
                "(Turing) or later: keep the arrays on the CPU"
            )

    def zeros(self, nbytes: int) -> Allocation:
        memory = Allocation(self.context, nbytes)
        with self.context:
            call(cu.cuMemsetD8, memory.address, 0, memory.nbytes)
            call(cu.cuCtxSynchronize)  # it may first be used on any stream
        return memory

    def scratch(self, nbytes: int, like: Any) -> Any:
        if library := library_of(type(like)):
            return empty(library, (nbytes,), np.dtype(np.uint8), self.number)
        return Allocation(self.context, nbytes)

    def alarm(self, memory: Any, offset: int) -> tuple[np.ndarray, int]:
        """Under unified addressing, a kernel can write to pinned memory at the host's address."""
        pinned = Allocation(self.context, 16, pinned=True)
        (values := np.asarray(pinned).view(np.float64))[:] = 0, -1
        return values, pinned.address

    def view(
        self, memory: Any, offset: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]
    ) -> DeviceArray:
        return DeviceArray(memory, memory.address + offset, self.number, dtype, shape, strides)

    def address(self, memory: Allocation) -> int:
        return memory.address

    def download(self, memory: Allocation, nbytes: int) -> np.ndarray:
        return self._read(memory.address, nbytes)

    def _read(self, address: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        with self.context:
            call(cu.cuCtxSynchronize)
            call(cu.cuMemcpyDtoH, data.ctypes.data, address, nbytes)
        return data

    def upload(self, memory: Allocation, data: np.ndarray) -> None:
        with self.context:
            call(cu.cuMemcpyHtoD, memory.address, data.ctypes.data, data.nbytes)
            call(cu.cuCtxSynchronize)

    def put(self, array: np.ndarray) -> DeviceArray:
        self.upload(memory := Allocation(self.context, array.nbytes), array)
        return self.view(memory, 0, array.dtype, array.shape, array.strides)

    def get(self, array: Any) -> np.ndarray:
        """A copy of any library's array. It waits for the device."""
        interface = array.__cuda_array_interface__
        dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
        if 0 in shape:
            return np.empty(shape, dtype)
        strides = interface.get("strides") or np.empty(shape, dtype).strides
        reaches = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
        below = -sum(min(reach, 0) for reach in reaches)
        memory = self._read(interface["data"][0] - below, sum(map(abs, reaches)) + dtype.itemsize)
        return np.ndarray(shape, dtype, memory, below, strides)


gpu = cache(Gpu)
