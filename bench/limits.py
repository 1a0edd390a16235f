"""What the hardware allows, measured with none of fastopt's code."""

from collections.abc import Callable

import numba
import numpy as np

from bench.race import Entry

_CHUNK = 512


@numba.njit(parallel=True)
def _add_to_all(written, read):
    for chunk in numba.prange(len(read) // _CHUNK):
        source = read[chunk * _CHUNK : (chunk + 1) * _CHUNK]
        for array in written:
            target = array[chunk * _CHUNK : (chunk + 1) * _CHUNK]
            for i in range(len(source)):
                target[i] += source[i]


@numba.njit(parallel=True)
def _read_all(words):
    total = np.uint64(0)
    for i in numba.prange(len(words)):
        total += words[i]
    return total


def memory(elements: int, written: int, extra_read: bool = False) -> Callable[[], None]:
    """One addition for each float32 of `written` arrays, from one more that is only read."""
    read, *others = (np.ones(elements // 2 * 2, np.float32) for _ in range(written + 1))

    def run() -> None:
        if extra_read:
            _read_all(read.view(np.uint64))
        _add_to_all(tuple(others), read)

    run()
    return run


def sgemm(flops: float) -> Entry:
    """The time that so many operations take in a large matrix product."""
    a = np.ones((2000, 2000), np.float32)
    out = a @ a
    return Entry(lambda: np.matmul(a, a, out=out), share=2 * 2000**3 / flops, spins_for=0.25)
