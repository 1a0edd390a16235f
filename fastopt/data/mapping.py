"""Arrays that are mapped from files: opening, guarding and sending them to other processes."""

import mmap
import os
from dataclasses import dataclass
from typing import Any, cast

import numpy as np


def open_npy(path: str | os.PathLike[str]) -> np.ndarray:
    """Map a .npy file for reading. Pickled contents are refused, not loaded."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a complete .npy file of numbers: {error}") from None


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size


@dataclass(frozen=True)
class FileView:
    """Where an array lies in a file. It pickles to a few hundred bytes."""

    path: str
    identity: tuple[int, int]
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def open(self) -> np.ndarray:
        if _identity(self.path) != self.identity:
            raise OSError(f"{self.path} was removed or replaced after the dataset was opened")
        memory = np.memmap(self.path, np.uint8, "r")
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


class Mapping:
    """The file behind an array."""

    def __init__(self, array: np.ndarray, whole: np.memmap) -> None:
        self._map = cast(mmap.mmap, whole.base)
        self._path = whole.filename
        self._size = whole.offset + whole.nbytes
        self.view: FileView | None = None
        self.check()
        identity = _identity(str(self._path)) if self._path else None
        # Changes to a copy-on-write map are not in the file.
        if identity and identity[1] == self._map.size() and whole.mode != "c" and array.size:
            offset = whole.offset + array.ctypes.data - whole.ctypes.data
            self.view = FileView(
                str(self._path), identity, offset, array.dtype, array.shape, array.strides
            )

    def check(self) -> None:
        """Reading past the end of a file that has shrunk would kill the process."""
        if self._map.size() < self._size:
            raise OSError(f"{self._path} was truncated after it was opened")


def mapping_of(array: np.ndarray) -> Mapping | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap):
            return Mapping(array, owner)
        owner = owner.base
    return None
