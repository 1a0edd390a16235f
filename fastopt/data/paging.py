"""Tells the system which pages of a dataset's files are about to be read, and which are done."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastopt.data.mapping import Mapping

_SMALL_FILE = 1 << 20
_SHORT_RUN = 1 << 18


class _Advice:
    """Which files to read page by page during a block."""

    def __init__(self, few: Sequence[Mapping] = (), many: Sequence[Mapping] = ()) -> None:
        self._wishes = [(m, mmap.MADV_RANDOM) for m in few] + [(m, mmap.MADV_NORMAL) for m in many]
        # A map of our own keeps its advice, which spares the next such read two system calls.
        self._borrowed = [mapping for mapping in few if not mapping.is_ours]

    def __enter__(self) -> None:
        for mapping, advice in self._wishes:
            if mapping.advice != advice:
                mapping.advise(advice)

    def __exit__(self, *_: object) -> None:
        for mapping in self._borrowed:
            mapping.advise(mmap.MADV_NORMAL)


AS_USUAL = _Advice()


class Pager:
    def __init__(self, arrays: Sequence[np.ndarray], mappings: Sequence[Mapping | None]) -> None:
        self._mapped = [(a, m) for a, m in zip(arrays, mappings, strict=True) if m and a.size]
        self._large = [
            (a.nbytes // len(a), a.nbytes, m) for a, m in self._mapped if a.nbytes > _SMALL_FILE
        ]
        self.has_large_files, self._next_row = bool(self._large), -1
        self._last: tuple[Any, _Advice] = None, AS_USUAL

    def reading(self, rows: int, first: int | None = None) -> AbstractContextManager[None]:
        """For a block that reads so many rows: adjacent ones from `first`, or else scattered ones.

        The system reads megabytes around each missing page, which pays only if much will be used.
        """
        follows = None if first is None else first == self._next_row
        self._next_row = -1 if first is None else first + rows
        key, advice = self._last
        if key != (rows, follows):
            short = [m for row, _, m in self._large if rows * row < _SHORT_RUN and not follows]
            few = self.barely_touched(rows) if first is None else short
            advice = _Advice(few, [m for _, _, m in self._large if m not in few])
            self._last = (rows, follows), advice
        return advice

    def barely_touched(self, rows: int) -> list[Mapping]:
        """The files of which so many scattered rows lie on only a small part."""
        return [m for row, size, m in self._large if 4 * rows * (row + mmap.PAGESIZE) < size]

    def _spans(self, starts: Any, stops: Any) -> Iterator[tuple[Mapping, int, int]]:
        for array, mapping in self._mapped:
            (low, high), stride = byte_bounds(array[:1]), array.strides[0]
            row_bytes = array.nbytes // len(array)
            # In Fortran order, each row spans the file.
            if mapping.view and max(high - low, abs(stride)) <= 4 * row_bytes:
                for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
                    if start < stop:
                        first, last = sorted((start * stride, (stop - 1) * stride))
                        yield mapping, low + first, high + last

    def read_ahead(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Bring these runs of rows into memory. All are asked for before any is awaited."""
        spans = list(self._spans(starts, stops))
        for mapping, low, high in spans:
            mapping.request(low, high)
        for mapping, low, high in spans:
            mapping.populate(low, high)

    def release(self, starts: np.ndarray, stops: np.ndarray) -> None:
        for mapping, low, high in self._spans(starts, stops):
            mapping.release(low, high)
