"""Arrays that are mapped from files: opening, guarding and sending them to other processes."""

import ctypes
import mmap
import os
import sys
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any, cast

import numpy as np

from fastopt.data._guard import install

HUGE_PAGE = 1 << 21
_REQUEST = 1 << 17  # Linux cuts a longer MADV_WILLNEED short at the device's read-ahead size
_POPULATE_READ = 22  # Linux 5.14 and later

_madvise = ctypes.CDLL(None).madvise  # unlike mmap.madvise, it lets go of the GIL
_madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


class FileChangedError(OSError):
    """A mapped file is no longer what it was when it was opened."""


def _advise(low: int, high: int, advice: int) -> None:
    """Advice is only a hint, so a refusal is no error."""
    _madvise(low - low % mmap.PAGESIZE, high - low + low % mmap.PAGESIZE, advice)


def open_npy(path: str | os.PathLike[str]) -> np.ndarray:
    """Map a .npy file for reading. Pickled contents are refused, not loaded."""
    try:
        array: Any = np.lib.format.open_memmap(path, mode="r")
        if (size := os.path.getsize(path)) != (declared := array.offset + array.nbytes):
            raise ValueError(f"its header declares {declared:,} bytes, but it has {size:,}")
        array.opened_by_fastopt = True
        return array
    except (ValueError, EOFError, SyntaxError, TypeError, OverflowError, TokenError) as error:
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
    header: bytes = b""

    def open(self) -> np.ndarray:
        if _identity(self.path) == self.identity:
            memory = np.memmap(self.path, np.uint8, "r")
            if _npy_header(memory).startswith(self.header):
                return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)
        raise OSError(f"{self.path} was removed or replaced after the dataset was opened")


def _npy_header(whole: np.memmap) -> bytes:
    """Empty for any other file, and for one whose start is not mapped."""
    memory = cast(mmap.mmap, whole.base)
    if whole.offset >= mmap.ALLOCATIONGRANULARITY or memory[:6] != np.lib.format.MAGIC_PREFIX:
        return b""
    return memory[: memory.find(b"\n", 12, mmap.ALLOCATIONGRANULARITY) + 1]


class Mapping:
    """The file behind an array."""

    def __init__(self, array: np.ndarray, whole: np.memmap) -> None:
        self._map = cast(mmap.mmap, whole.base)
        self.path, self._size = whole.filename, whole.offset + whole.nbytes
        self.file_start = whole.ctypes.data - whole.offset
        self._twin: np.ndarray | None = None
        self.view: FileView | None = None
        self.check()
        self.header = _npy_header(whole)
        identity = _identity(str(self.path)) if self.path else None
        # Changes to a copy-on-write map are not in the file.
        if identity and identity[1] == self._map.size() and whole.mode != "c" and array.size:
            layout = array.ctypes.data - self.file_start, array.dtype, array.shape, array.strides
            self.view = FileView(str(self.path), identity, *layout, self.header)
        self.is_ours, self.advice = getattr(whole, "opened_by_fastopt", False), mmap.MADV_NORMAL

    def advise(self, advice: int) -> None:
        self._map.madvise(advice)
        self.advice = advice

    def check(self) -> None:
        """The rest of a file's last page reads as zeros, so a small cut shows only in its size."""
        install()
        if self._map.size() < self._size:
            raise FileChangedError(f"{self.path} was truncated after it was opened")

    def request(self, low: int, high: int) -> None:
        """Start reading the pages at these addresses, and no others."""
        offset = (low - self.file_start + HUGE_PAGE // 16) // HUGE_PAGE * HUGE_PAGE
        first = self.file_start + offset
        whole = first - HUGE_PAGE // 16 <= low and abs(high - first - HUGE_PAGE) < HUGE_PAGE // 16
        if whole and sys.platform == "linux":
            self._read_huge_page(offset)
        for start in range(low, high, _REQUEST):
            _advise(start, min(start + _REQUEST, high), mmap.MADV_WILLNEED)

    def populate(self, low: int, high: int) -> None:
        """Spares the gather its page faults."""
        if sys.platform == "linux":
            _advise(low, high, _POPULATE_READ)

    def _read_huge_page(self, offset: int) -> None:
        """Through a second map, so that the advice does not outlast this read on the user's."""
        if self._twin is None and self.view and _identity(self.view.path) == self.view.identity:
            self._twin = np.memmap(self.view.path, np.uint8, "r")
            for advice in (mmap.MADV_HUGEPAGE, mmap.MADV_RANDOM):
                _madvise(self._twin.ctypes.data, len(self._twin), advice)
        if self._twin is not None and offset + HUGE_PAGE <= len(self._twin):
            for advice in (_POPULATE_READ, mmap.MADV_DONTNEED):
                _madvise(self._twin.ctypes.data + offset, HUGE_PAGE, advice)

    def release(self, low: int, high: int) -> None:
        """Unmap these pages. They stay in the page cache for as long as there is room."""
        _advise(low, high, mmap.MADV_DONTNEED)


def mapping_of(array: np.ndarray) -> Mapping | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap):
            return Mapping(array, owner)
        owner = owner.base
    return None
