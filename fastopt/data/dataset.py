"""`Dataset`: arrays of equal length, or a selection of their rows."""

import copy
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fastopt.data._convert import converted
from fastopt.data._gather import Source, gather
from fastopt.data._order import Order
from fastopt.data._program import Program
from fastopt.data.folder import read_manifest, write_folder
from fastopt.data.mapping import FileView, mapping_of, open_npy
from fastopt.data.paging import AS_USUAL, Pager
from fastopt.data.sparse import from_stored, is_sparse, own_csr
from fastopt.support import storage
from fastopt.support.fixed import Fixed
from fastopt.support.ranges import whole

Stage = tuple[int, int, str | None]

_COPY_BYTES = 1 << 24
_FIRST = operator.itemgetter(0)
_PICKLED = ("_rows", "_stages", "metadata", "encoding", "has_ids")


def _as_array(index: int | str, given: Any) -> Any:
    name = index if isinstance(index, str) else f"array {index}"
    if "sparse" in str(getattr(given, "layout", "")):
        raise TypeError(f"{name} is a sparse tensor: give it as a SciPy matrix")
    if index == 0 and is_sparse(given):
        return own_csr(given)
    if isinstance(given, str | os.PathLike):
        if os.path.isdir(given):
            raise IsADirectoryError(f"{given} is a folder: use Dataset.open for a dataset folder")
        given = open_npy(given)
    if hasattr(given, "__cuda_array_interface__"):
        raise TypeError(f"{name} is on a GPU; datasets, MLP and fit work on the CPU")
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        raise ValueError(f"{name} has masked values: fill them first")
    array = np.asarray(given)
    if array.dtype.kind not in "biufc":
        found = f"dtype {array.dtype}" if array.ndim else type(given).__name__
        raise TypeError(f"{name} must be a dense array of numbers, got {found}")
    if array.ndim == 0:
        raise ValueError(f"{name} is a single value, not an array of rows")
    return array.view()  # of our own, so that nobody reshapes it under the gather


def _source_of(array: Any, program: Program | None = None, dtype: Any = "f") -> Source:
    if is_sparse(array):
        return Source(array.indptr[:-1], None, array)
    return Source(array, mapping_of(array), None, program, dtype)


def through(source: Source, program: Program | None, dtype: Any = "f") -> Source:
    """The same stored rows, as a program makes them, or with None as they are."""
    return Source(source.array, source.mapping, None, program, dtype)


class Dataset:
    """Arrays with the same number of rows, used in place. Index it to get rows of each.

    Args:
        *arrays: Arrays, memory maps or .npy paths: for `fit`, features, targets and perhaps sample
            weights. The first may be a SciPy sparse matrix, which is copied, or None if there are
            ids.
        ids: Whole numbers of shape (rows, fields), for a model's embeddings. They come last in each
            batch.

    Examples:
        >>> train, held_out = Dataset(np.arange(10), np.arange(10) % 2).split(0.2, shuffle=False)
        >>> held_out[:]
        (array([8, 9]), array([0, 1]))
    """

    sources = Fixed[tuple[Source, ...]]()
    has_ids = False
    is_prepared = False  # as one model's inputs, by that model

    def __init__(self, *arrays: Any, ids: Any = None) -> None:
        if not arrays:
            raise TypeError("a dataset needs at least one array")
        if ids is not None:
            self.has_ids, ids = True, _as_array("ids", ids)
            if ids.dtype.kind not in "iu":
                raise TypeError(f"ids must be integers, got dtype {ids.dtype}")
            arrays = (
                np.empty((len(ids), 0), "f") if arrays[0] is None else arrays[0],
                *arrays[1:],
                ids,
            )
        checked = [_as_array(index, array) for index, array in enumerate(arrays)]
        lengths = [array.shape[0] for array in checked]
        if len(set(lengths)) > 1:
            raise ValueError(f"the arrays must have the same number of rows, got {lengths}")
        self.metadata: dict[str, Any] = {}
        self.encoding: dict[str, Any] | None = None  # how `convert` made the features
        self._rows = lengths[0]
        self._stages: tuple[Stage, ...] = ()
        self._attach(tuple(map(_source_of, checked)))

    def _attach(self, sources: tuple[Source, ...]) -> None:
        for cached in ("pager", "row_bytes"):
            vars(self).pop(cached, None)
        self._mappings = [source.mapping for source in sources]
        self._is_mapped = any(self._mappings)
        self._is_plain = all(s.matrix is None and s.program is None for s in sources)
        vars(self)["sources"] = sources

    def with_sources(self, sources: Iterable[Source], has_ids: bool = False) -> "Dataset":
        """The same choice of rows, from other arrays of the same length."""
        twin = copy.copy(self)
        twin._attach(tuple(sources))
        twin.has_ids = has_ids
        return twin

    @property
    def has_cells(self) -> bool:
        """Whether `convert` stored it, so that its features are made as they are read."""
        expands = self.sources[0].program is not None and not self.is_prepared
        return expands and self.encoding is not None

    def stored(self) -> "Dataset":
        """With cells in place of features."""
        first, *others = self.sources
        return self.with_sources([through(first, None), *others]) if self.has_cells else self

    @cached_property
    def pager(self) -> Pager:
        return Pager([source.array for source in self.sources], self._mappings)

    @cached_property
    def _own_order(self) -> Order:
        return self.order()

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Dataset":
        """Map a stored dataset.

        Args:
            folder: One that `save`, `write` or `convert` made.
        """
        manifest = read_manifest(folder)
        try:
            arrays: list[Any] = [Path(folder, name) for name in manifest["arrays"]]
            if sparse := manifest.get("sparse"):
                paths = arrays[0], *(Path(folder, name) for name in sparse["entries"])
                arrays[0] = from_stored(sparse["width"], *map(open_npy, paths))
            data = cls(*arrays[:-1], ids=arrays[-1]) if manifest.get("ids") else cls(*arrays)
            if "encoding" in manifest:
                data.encoding = storage.read(Path(folder, manifest["encoding"]), "encoding")
            if manifest.get("cells") and data.encoding:
                cells, *others = data.sources
                data._attach((through(cells, Program(data.encoding["expansion"])), *others))
        except FileNotFoundError:
            if read_manifest(folder) == manifest:
                raise
            return cls.open(folder)  # it was overwritten meanwhile
        if len(data) != manifest["rows"]:
            raise ValueError(f"{folder} should hold {manifest['rows']} rows but has {len(data)}")
        data.metadata = manifest.get("metadata", {})
        return data

    @classmethod
    def write(
        cls,
        folder: str | os.PathLike[str],
        chunks: Iterable[Sequence[np.ndarray]],
        *,
        ids: bool = False,
        overwrite: bool = False,
        metadata: Mapping[str, Any] | None = None,
        encoding: dict[str, Any] | None = None,
    ) -> "Dataset":
        """Store more rows than fit in memory, and open them.

        Args:
            folder: Where to store them.
            chunks: Tuples of arrays, such as (X, y). Only one is held at a time.
            ids: Whether the last array of each chunk holds ids.
            overwrite: Replace the dataset in a folder that is not empty.
            metadata: Notes of your own, which JSON can hold.
            encoding: That of the converted table that the rows come from.
        """
        write_folder(folder, chunks, overwrite, metadata, encoding, ids)
        return cls.open(folder)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> "Dataset":
        """Store these rows in a folder, and open it.

        Args:
            folder: Where to store them.
            overwrite: Replace the dataset in a folder that is not empty.
        """
        described = self.metadata, self.encoding, self.has_ids, self.has_cells
        write_folder(folder, self.stored().chunks(), overwrite, *described)
        return self.open(folder)

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        shown = [f"{s.dtype}{[len(self), *s.shape]}" for s in self.sources]
        shown[0] = "sparse " * self.is_sparse + shown[0]
        shown[-1] = "ids=" * self.has_ids + shown[-1]
        return f"Dataset({', '.join(shown)})"

    @property
    def is_sparse(self) -> bool:
        return self.sources[0].matrix is not None

    @property
    def label_count(self) -> int:
        """How many arrays lie between the features and any ids: targets, and then weights."""
        return len(self.sources) - 1 - self.has_ids

    def labels(self) -> "Dataset":
        return self.select(*range(1, 1 + self.label_count))

    def inputs(self) -> "Dataset":
        return self.select(0, *[-1] * self.has_ids) if self.label_count else self

    def __getitem__(self, index: int | slice) -> tuple[np.ndarray, ...]:
        """Copies of one row or a slice of rows, from each array."""
        if not isinstance(index, slice):
            row = operator.index(index)
            if not -self._rows <= row < self._rows:
                raise IndexError(f"row {row} is out of range for {len(self)} rows")
            row %= self._rows
            with self.reading(1, row):
                return tuple(map(_FIRST, self.take(self._own_order, row, 1)))
        rows = range(self._rows)[index]
        if rows.step == 1:
            with self.reading(len(rows), rows.start):
                return tuple(self.take(self._own_order, rows.start, len(rows)))
        order = self.order(first=rows.start, stride=rows.step if len(rows) > 1 else 1)
        with self.reading(len(rows)):
            return tuple(self.take(order, 0, len(rows)))

    def reading(self, rows: int, first: int | None = None) -> AbstractContextManager[None]:
        """For a block that reads so many rows: in order from position `first`, or else shuffled."""
        if not self._is_mapped:
            return AS_USUAL
        return self.pager.reading(rows, None if self._stages and self.scattered else first)

    @cached_property
    def row_bytes(self) -> int:
        return sum(source.row_bytes for source in self.sources)

    @property
    def mapped_bytes(self) -> int:
        """The size of the underlying arrays that lie in files."""
        return sum(s.array.nbytes for s, m in zip(self.sources, self._mappings, strict=True) if m)

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The splits that chose its rows, latest first."""
        return self._stages

    @property
    def scattered(self) -> bool:
        """Whether this is part of a shuffled split."""
        return any(key for _, _, key in self._stages)

    def chunks(
        self, order: Order | None = None, span: range | None = None
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Every row, or those at a `span` of positions, a few megabytes at a time."""
        size, order = _COPY_BYTES // max(self.row_bytes, 1) + 1, order or self.order()
        span = range(len(self)) if span is None else span
        for start in span[::size] or [span.start]:
            with self.reading(len(self), start):
                chunk = self.take(order, start, min(size, span.stop - start))
            yield tuple(chunk)

    def split(
        self, held_out: float, seed: int = 0, shuffle: bool = True
    ) -> tuple["Dataset", "Dataset"]:
        """Return the rest and the held-out rows. Neither copies any data.

        Args:
            held_out: A fraction of the rows, or an integer count.
            seed: Chooses the rows.
            shuffle: False holds out the last rows.
        """
        if isinstance(held_out, int | np.integer):
            count = int(held_out)
        elif 0 < held_out < 1:
            count = max(round(held_out * len(self)), 1)
        else:
            raise ValueError(f"held_out must be a fraction in (0, 1) or a count, got {held_out}")
        if not 0 < count < len(self):
            raise ValueError(f"holding out {count} of {len(self)} rows leaves one part empty")
        key = f"split {whole('seed', seed, 0)}" if shuffle else None
        kept = len(self) - count
        return self._part(0, kept, key), self._part(kept, count, key)

    def select(self, *indices: int) -> "Dataset":
        """The same rows, of only these arrays."""
        sources = [self.sources[index] for index in indices]
        return self.with_sources(sources, self.has_ids and sources[1:][-1:] == [self.sources[-1]])

    def part(self, span: range) -> "Dataset":
        """These consecutive rows, not copied."""
        return self._part(span.start, len(span), None)

    def _part(self, start: int, rows: int, key: str | None) -> "Dataset":
        part = copy.copy(self)
        vars(part).pop("_own_order", None)
        part._rows, part._stages = rows, ((start, len(self), key), *self._stages)
        return part

    def order(self, key: str | None = None, first: int = 0, stride: int = 1) -> Order:
        """Positions → rows of the underlying arrays, shuffled by `key` if there is one."""
        return Order(len(self), ((0, len(self), key), *self._stages), first, stride)

    def take(
        self,
        order: Order,
        position: int,
        count: int,
        outputs: list[np.ndarray] | None = None,
        for_torch: bool = False,
    ) -> list[np.ndarray]:
        for mapping in self._mappings:
            if mapping:
                mapping.check()
        if self._is_plain:
            return gather(self.sources, order, position, count, outputs, for_torch)
        arrays = []
        for at, source in enumerate(self.sources):
            out = outputs and outputs[at : at + 1]
            if source.matrix is not None:
                arrays.append(source.matrix[order.rows(position, count)])
            elif source.program is not None:
                arrays.append(converted(source, order, position, count, *out or ()))
            else:
                arrays += gather((source,), order, position, count, out, for_torch)
        return arrays

    def check_files(self) -> None:
        """Raise if a file is no longer what it was when it was opened."""
        for at, mapping in enumerate(self._mappings if self._is_mapped else ()):
            if mapping:
                mapping.check()
                self.sources[at].check()

    def __copy__(self) -> "Dataset":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        pairs = zip(self.sources, self._mappings, strict=True)
        arrays = [mapping.view if mapping and mapping.view else s.array for s, mapping in pairs]
        arrays[0] = self.sources[0].matrix if self.is_sparse else arrays[0]
        programs = [(source.program, source.dtype) for source in self.sources]
        return {"arrays": arrays, "programs": programs} | {
            name: getattr(self, name) for name in _PICKLED
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _PICKLED if name in state})
        arrays = [a.open() if isinstance(a, FileView) else a for a in state["arrays"]]
        pairs = zip(arrays, state.get("programs") or [()] * len(arrays), strict=True)
        self._attach(tuple(_source_of(array, *program) for array, program in pairs))
