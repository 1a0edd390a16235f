"""Several files read as one table."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastopt.data.table.options import ReadOptions
from fastopt.data.table.reader import Reader
from fastopt.data.table.source import Source, connect
from fastopt.data.table.spelling import Spelling

_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq")


def expand(given: Any) -> list[Any]:
    """Files, from a file, a folder, a pattern or a list of them. A data frame stands for itself."""
    if isinstance(given, list | tuple):
        return [file for each in given for file in expand(each)]
    if not isinstance(given, str | os.PathLike) or os.path.isfile(given):
        return [given]
    if os.path.isdir(given):
        names = sorted(glob.glob(os.path.join(glob.escape(os.fspath(given)), "**"), recursive=True))
        found = [name for name in names if name.lower().endswith(_ENDINGS) and os.path.isfile(name)]
    else:
        found = sorted(glob.glob(os.fspath(given)))
    if not found:
        raise FileNotFoundError(f"there is no CSV or Parquet file at {given}")
    return found


class Files:
    """Columns are matched by name. Every header is checked before any file is read through."""

    def __init__(self, given: Any, expected: list[str], options: ReadOptions) -> None:
        connection, self._options = connect(), options
        self.sources = [Source(connection, file, expected, options) for file in expand(given)]
        if not self.sources:
            raise ValueError("no table was given")

    def readers(self, names: Sequence[str], known: Mapping[str, Spelling]) -> list[Reader]:
        """The first file that has values in a column decides its kind."""
        known, readers = dict(known), []
        for source in self.sources:
            readers.append(Reader(source, names, self._options, known))
            known = readers[-1].findings() | known
        for at, reader in enumerate(readers):
            if any(reader.spellings[n].kind != s.kind for n, s in known.items() if n in names):
                readers[at] = Reader(reader.source, names, self._options, known)
        return readers


def batches_of(readers: Sequence[Reader]) -> Iterator[dict[str, Any]]:
    for reader in readers:
        yield from reader.batches()
