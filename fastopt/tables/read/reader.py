"""Reads a table's columns as numbers or text. Row i of what it yields is row i of the table."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastopt.support.options import option
from fastopt.tables.limits import MOST_ROW_BYTES
from fastopt.tables.read.cells import as_floats, as_texts, cleaned, kind_of, whole
from fastopt.tables.read.lines import too_long
from fastopt.tables.read.options import MARKERS, ReadOptions
from fastopt.tables.read.spelling import DATE, NUMBER, TEXT, Spelling, read_values
from fastopt.tables.read.table import Hints, Table

BATCH_ROWS = 1 << 16
_BATCH_CELLS = 1 << 21
_WIDE_ROWS, _WIDE_CELLS = 1024, 1 << 24
_BATCH_TEXT_BYTES = 1 << 24
_FLOAT64 = pa.float64()


class Reader:
    """`learnt` holds, for each text column that training saw, the markers among its values."""

    def __init__(
        self,
        source: Table,
        spellings: Mapping[str, Spelling],
        options: ReadOptions,
        learnt: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self.source, self.spellings, self._options = source, spellings, options
        self._learnt = learnt or {}
        values = {marker for markers in self._learnt.values() for marker in markers}
        # In a file that quotes its texts, a bare marker is a gap even if a quoted one is a value.
        self._markers = [m for m in options.markers if m not in values or source.quotes_texts]

    def batches(self) -> Iterator[dict[str, Any]]:
        """float64 arrays with NaN for missing values, and Arrow arrays of text.

        Their length does not depend on the format, so that every format gives the same sums.
        """
        count, done = len(self.spellings), 0
        rows = min(max(_BATCH_CELLS // count, min(_WIDE_ROWS, _WIDE_CELLS // count)), BATCH_ROWS)
        for table in _regrouped(self._tables(), rows):
            pairs = zip(self.spellings, table.columns, strict=True)
            yield {name: self._finished(name, column, done) for name, column in pairs}
            done += table.num_rows

    def _tables(self) -> Iterator[tuple[Any, int]]:
        """Each piece, with every column as float64 or clean text, and the bytes of its text."""
        places = {name: self.source.place(name) for name in self.spellings}
        plain = {places[name]: s.form or "." for name, s in self.spellings.items() if s.plain}
        mark = max(".,", key=list(plain.values()).count)
        numbers = {place for place, form in plain.items() if form == mark}
        vouched = {at for name in self._options.text for at in self.source.names.places(name)}
        hints = Hints(numbers, mark, [*self._markers, *self._options.missing], vouched)
        kinds = [spelling.kind for spelling in self.spellings.values()]
        keys, done = list(map(str, range(len(places)))), 0
        for start, columns in self.source.pieces(list(places.values()), hints):
            if start != done or len(set(map(len, columns))) > 1:
                raise RuntimeError(f"the rows of {self.source.label} came out of order at {done}")
            text_bytes = 0
            for at, (name, column) in enumerate(zip(self.spellings, columns, strict=True)):
                if kinds[at] == TEXT:
                    columns[at] = self._texts(name, column, done)
                    text_bytes += columns[at].nbytes
                elif kinds[at] == DATE or column.type != _FLOAT64:
                    columns[at] = self._values(name, column, done)
            yield pa.Table.from_arrays(columns, keys), text_bytes
            done += len(columns[0])

    def _texts(self, name: str, column: Any, done: int) -> Any:
        texts, missing = as_texts(column), self._options.missing
        if texts.nbytes > MOST_ROW_BYTES < (pc.max(pc.binary_length(texts)).as_py() or 0):
            raise too_long(self.source.label, f"a cell in column {name!r}")
        if name in self._learnt:
            missing = [*missing, *(m for m in self._options.markers if m not in self._learnt[name])]
        if not self.source.delimiter:
            return cleaned(texts, missing)
        return cleaned(texts, missing, self._markers)

    def _values(self, name: str, column: Any, done: int) -> Any:
        spelling, stored = self.spellings[name], column.type
        written = spelling.kind == DATE and kind_of(stored) == NUMBER
        if kind_of(stored) != TEXT and (not written or pa.types.is_duration(stored)):
            return as_floats(column)
        coded = as_texts(column).dictionary_encode()
        texts = cleaned(coded.dictionary, [*MARKERS, *self._options.missing])
        values = read_values(texts, spelling)
        misfits = np.isnan(values) & texts.is_valid().to_numpy(zero_copy_only=False)
        if misfits.any():
            at = int(misfits.argmax())
            raise self._misfit(name, texts[at].as_py(), done + pc.index(coded.indices, at).as_py())
        return pa.array(values).take(coded.indices)

    def _misfit(self, name: str, text: str, row: int) -> ValueError:
        kind, label = self.spellings[name].kind, self.source.label
        if self.source.has_header and text == self.source.names.all[self.source.place(name)]:
            return ValueError(f"{label} repeats its header in data row {row + 1}: remove that line")
        other = {
            NUMBER: f"; for decimal commas, give {option('decimal', ',')}",
            DATE: f"; or give {option('date_format')}",
        }
        return ValueError(
            f"{text[:80]!r} in column {name!r}, data row {row + 1} of {label}, is not a {kind} "
            f"like the others. If it means missing, give it with {option('missing')}; "
            f"if the column holds categories, name it with {option('text')}{other.get(kind, '')}"
        )

    def _finished(self, name: str, column: Any, done: int) -> Any:
        if self.spellings[name].kind == TEXT:
            return whole(column)
        values = column.to_numpy()
        if self.spellings[name].kind == NUMBER and (codes := self._options.missing_numbers):
            values = np.where(np.isin(values, codes), np.nan, values)
        if np.fmax.reduce(values) > 1e38 or np.fmin.reduce(values) < -1e38:  # beyond float32
            at = int((np.abs(values) > 1e38).argmax())
            raise ValueError(
                f"column {name!r} of {self.source.label} is {values[at]} in data row "
                f"{done + at + 1}: replace it, or give it with {option('missing')}"
            )
        return values


def _regrouped(tables: Iterator[tuple[Any, int]], rows: int) -> Iterator[Any]:
    """Tables of `rows` rows each, or of fewer where texts are long."""
    waiting, held, held_bytes = [], 0, 0
    for table, text_bytes in tables:
        waiting.append(table)
        held, held_bytes = held + table.num_rows, held_bytes + text_bytes
        if held >= rows or held_bytes > max(_BATCH_TEXT_BYTES, 4096 * table.num_columns):
            joined, end = pa.concat_tables(waiting), held // rows * rows or held
            yield from (joined.slice(start, min(rows, end)) for start in range(0, end, rows))
            waiting, held, held_bytes = [joined.slice(end)], held - end, 0
    if held:
        yield pa.concat_tables(waiting)
