"""Whether strided views whose address ranges meet really share an element."""

import math
from functools import lru_cache

import numpy as np

# Offset, shape and strides of a view's bytes, and whether the step writes to it.
Layout = tuple[int, tuple[int, ...], tuple[int, ...], bool]


@lru_cache(maxsize=256)
def first_overlap(layouts: tuple[Layout, ...]) -> tuple[int, int] | None:
    """The indices of a written view and of another view that meets it.

    Marking a map takes time in proportion to the elements; comparing pairs would be quadratic.
    """
    cell = math.gcd(
        *(n for offset, shape, strides, _ in layouts for n in (offset, shape[-1], *strides[:-1]))
    )
    end = max(
        offset + sum(max(stride, 0) * (n - 1) for n, stride in zip(shape, strides, strict=True))
        for offset, shape, strides, _ in layouts
    )
    owners = np.zeros(end // cell + 1, np.min_scalar_type(len(layouts)))
    size = owners.itemsize
    for index in sorted(range(len(layouts)), key=lambda index: not layouts[index][3]):
        offset, shape, strides, written = layouts[index]
        cells = np.ndarray(
            (*shape[:-1], shape[-1] // cell),
            owners.dtype,
            owners,
            offset // cell * size,
            (*(stride // cell * size for stride in strides[:-1]), size),
        )
        if owner := int(cells.max()):
            return owner - 1, index
        if written:
            cells[...] = index + 1
    return None
