"""What a layer consists of: named parameters, the memory that it needs, and one kernel."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.update.rows import RowBuffer
from fastopt.models.feed import Entries
from fastopt.runtime.devices import CACHE_LINE


class Offset(int):
    """A place in a thread's memory. It becomes an address when that memory is allocated."""


class Tile(NamedTuple):
    """The values between two layers, for up to `Space.tile_rows` rows."""

    start: Offset
    stride: int
    width: int
    wants_gradient: bool = True
    rectified: bool = False  # by the layer that made it, which leaves ReLU's slope to the next


class Placed(NamedTuple):
    """`fields` are its op's, less the tiles. `gradients` has each one's (start, stride).

    A gradient of `rows` is written where all threads list theirs, and needs no summing.
    """

    output: Tile
    fields: Mapping[str, Any]
    gradients: Mapping[str, tuple[int, int]] = {}
    rows: Mapping[str, RowBuffer] = {}


def padded(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


class Space:
    """Hands out one thread's memory, with the slack that whole vectors need."""

    features: Tile
    ids: Tile  # as float64s
    knots: np.ndarray
    entries: Entries

    def __init__(self, dtype: np.dtype, tile_rows: int, batch_rows: int) -> None:
        self.batch_rows, self.rows_in_batch = batch_rows, np.zeros(1, np.int64)
        self.dtype, self.itemsize, self.tile_rows = dtype, dtype.itemsize, tile_rows
        self.used = self.widest = 0

    def reserve(self, nbytes: int) -> Offset:
        start = self.used
        self.used += padded(nbytes) + CACHE_LINE
        return Offset(start)

    def tile(self, width: int, stride: int = 0) -> Tile:
        if not stride:  # rows a power of two apart would all compete for a few cache sets
            stride = padded(width * self.itemsize)
            stride += CACHE_LINE * (stride % 512 == 0)
        self.widest = max(self.widest, stride)
        return Tile(self.reserve(self.tile_rows * stride), stride, width)


class Layer:
    """A parameter's name is also its role: those of one name are stored, and decayed, together.

    The kernel takes an op (see ops.py), and does the stage that its plan names.
    """

    shares_params = False  # with the layer before it

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def work(self) -> int:
        """About how many multiply-adds it takes for a row."""
        return sum(map(math.prod, self.shapes().values()))

    def initialise(self, params: Mapping[str, np.ndarray], random: np.random.Generator) -> None:
        """The parameters start as zeros."""

    def kernel(self, dtype: Any) -> int:
        raise NotImplementedError

    def place(self, space: Space, x: Tile, params: Mapping[str, np.ndarray]) -> Placed:
        raise NotImplementedError
