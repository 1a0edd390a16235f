"""What differs between devices: allocating and copying memory."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fastopt.support.locks import first_use

HOST = -1
CACHE_LINE = 64


def aligned_zeros(nbytes: int) -> np.ndarray:
    """Zero bytes that start on a cache line, so that no vector load straddles two."""
    memory = np.zeros(nbytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + nbytes]


def carve(sizes: Sequence[int]) -> tuple[list[int], int]:
    """Cache-line-aligned offsets for pieces of these sizes in bytes, and their total."""
    offsets = [0]
    for size in sizes:
        offsets.append(offsets[-1] + math.ceil(size / CACHE_LINE) * CACHE_LINE)
    return offsets[:-1], offsets[-1]


class Host:
    """The CPU. `cuda.gpu.Gpu` has the same methods."""

    def zeros(self, nbytes: int) -> Any:
        return aligned_zeros(nbytes)

    def scratch(self, nbytes: int, like: Any) -> Any:
        """Memory for a short while, with any contents, for work on arrays such as `like`."""
        return aligned_zeros(nbytes)

    def alarm(self, memory: Any, offset: int) -> tuple[np.ndarray, int]:
        """Where the host can read two float64s of `memory` without waiting, and its address."""
        return memory[offset : offset + 16].view(np.float64), 0

    def view(
        self, memory: Any, offset: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]
    ) -> Any:
        return np.ndarray(shape, dtype, memory, offset, strides)

    def address(self, memory: Any) -> int:
        return memory.ctypes.data

    def download(self, memory: Any, nbytes: int) -> np.ndarray:
        return memory[:nbytes].copy()

    def upload(self, memory: Any, data: np.ndarray) -> None:
        memory[...] = data

    def put(self, array: np.ndarray) -> Any:
        """A packed array, on this device. It may be the array itself."""
        return array

    def get(self, array: Any) -> np.ndarray:
        return array.copy()


host = Host()


@cache
def device_for(number: int) -> Any:
    if number == HOST:
        return host
    with first_use:
        from fastopt.runtime.cuda.gpu import gpu

        return gpu(number)
