"""A .npy file that gains rows, and can be gone over again once they are all known."""

import math
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from fastopt.data.folder import write_header

_PART_VALUES = 1 << 21


class GrowingArray:
    """The first rows decide its dtype and shape. Whatever the file held is overwritten."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._rows = file, 0

    def append(self, values: np.ndarray) -> None:
        if not self._rows:
            self._dtype, self._shape = values.dtype, values.shape[1:]
            write_header(self._file, self._dtype, (0, *self._shape))
            self._start = self._file.tell()
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self._rows += len(values)

    def rewrite(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        """In place, so `change` must not make a row any larger."""
        self._file.flush()
        total, dtype, shape, self._rows = self._rows, self._dtype, self._shape, 0
        size = _PART_VALUES // math.prod(shape) + 1
        with open(self._file.name, "rb") as reader:
            reader.seek(self._start)
            for start in range(0, total, size):
                part = np.empty((min(size, total - start), *shape), dtype)
                reader.readinto(part.data)
                self.append(change(part))

    def finish(self) -> Any:
        """Returns a map of the file."""
        self._file.truncate()
        write_header(self._file, self._dtype, (self._rows, *self._shape))
        self._file.flush()
        return np.load(self._file.name, "r")
