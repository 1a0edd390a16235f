"""A model's arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastopt.runtime.devices import CACHE_LINE, aligned_zeros, carve


class Parameters(list[np.ndarray]):
    """Assigning to an entry copies into it, because kernels and optimizers hold its address."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            for at, item in zip(range(len(self))[index], value, strict=True):
                self[at] = item
        elif np.shape(value) != self[index].shape:
            raise ValueError(f"expected shape {self[index].shape}, got {np.shape(value)}")
        else:
            self[index][...] = value


def allocate_like(shapes: Sequence[tuple[int, ...]], dtype: np.dtype) -> tuple[np.ndarray, list]:
    """One zeroed block, with slack for whole vectors, and an aligned view of each shape."""
    sizes = list(map(math.prod, shapes))
    starts, total = carve([size * dtype.itemsize for size in sizes])
    block = aligned_zeros(total + CACHE_LINE).view(dtype)
    spans = zip((start // dtype.itemsize for start in starts), sizes, shapes, strict=True)
    return block, [block[start : start + size].reshape(shape) for start, size, shape in spans]
