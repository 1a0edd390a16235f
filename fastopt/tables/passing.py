"""Columns that are carried from a table to its predictions as they are, such as ids."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fastopt.tables.apply import Encoder, options_like
from fastopt.tables.read.cells import whole
from fastopt.tables.read.table import STRING, Hints


def kept_columns(
    encoder: Encoder, tables: Any, reading: Mapping[str, Any], names: Sequence[str]
) -> Iterator[Any]:
    """Arrow tables. A text file's cells stay text, so that no digit or leading zero is lost."""
    sources = encoder.open(tables, options_like(encoder.encoding["reading"], reading), names)
    types = [{source.types[source.place(name)] for source in sources} for name in names]
    for source in sources:
        for _, columns in source.pieces(list(map(source.place, names)), Hints()):
            pairs = zip(map(whole, columns), types, strict=True)
            yield pa.table(
                [c if len(own) == 1 else c.cast(STRING) for c, own in pairs], list(names)
            )


class Taker:
    """Hands out the rows of a stream of Arrow tables in pieces of any length."""

    def __init__(self, tables: Iterator[Any], names: Sequence[str]) -> None:
        self._tables = tables
        self._rest = next(tables, pa.table([pa.array([], STRING)] * len(names), list(names)))

    def take(self, rows: int) -> Any:
        parts = [self._rest]
        while sum(map(len, parts)) < rows:
            parts.append(next(self._tables))
        joined = pa.concat_tables(parts)
        self._rest = joined.slice(rows)
        return joined.slice(0, rows)
