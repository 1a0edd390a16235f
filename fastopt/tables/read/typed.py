"""Tables whose columns have types: Parquet files and data frames."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import repeat, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from fastopt.runtime._pool import get_num_threads
from fastopt.tables.read.ahead import in_order
from fastopt.tables.read.lines import open_bytes
from fastopt.tables.read.names import loosely
from fastopt.tables.read.table import STRING, Hints, Piece, Table, Wanted, explained

_PIECE_ROWS = 1 << 16
_PIECE_BYTES = 1 << 24
_FEWEST_CELLS = 1 << 9  # for each column of a piece, so that its fixed cost does not dominate
_PROBED_ROWS = 64


def _piece_rows(row_bytes: float, columns: int) -> int:
    room = min(max(_PIECE_BYTES, 8 * _FEWEST_CELLS * columns), 8 * _PIECE_BYTES)
    return int(min(max(room // max(row_bytes, 1), 1), _PIECE_ROWS))


def _stored_integers(column: Any) -> Any:
    return getattr(column, "storage", column).cast(pa.int64())


def _period_starts(dtype: str, column: Any) -> Any:
    pandas = import_module("pandas")
    ordinals = _stored_integers(column).fill_null(pandas.NaT.value).to_numpy()
    periods = pandas.arrays.PeriodArray(ordinals, dtype=pandas.api.types.pandas_dtype(dtype))
    return pa.array(periods.to_timestamp().as_unit("us"), from_pandas=True)


def _converters(schema: Any, wanted: Wanted) -> dict[str, Any]:
    """For the columns whose type in Arrow is not what they mean."""
    noted = (schema.pandas_metadata or {}).get("columns", ())
    dtypes = {column.get("field_name"): str(column.get("numpy_type")) for column in noted}
    converters: dict[str, Any] = {}
    for field in schema:
        is_period = dtypes.get(field.name, "").startswith("period[")
        if (is_period or pa.types.is_duration(field.type)) and field.name in wanted.ticks:
            converters[field.name] = _stored_integers
        elif is_period and find_spec("pandas"):
            converters[field.name] = partial(_period_starts, dtypes[field.name])
    return converters


class ParquetFile(Table):
    def __init__(self, path: str, wanted: Wanted, partitions: Mapping[str, str | None]) -> None:
        from pyarrow import parquet

        with explained(path), open_bytes(path) as stream:
            schema = parquet.ParquetFile(stream).schema_arrow
        self._stored = schema.names
        pandas = schema.pandas_metadata or {}
        self._indexes = {name for name in pandas.get("index_columns", ()) if isinstance(name, str)}
        # Parquet itself has no categorical numbers.
        self._categorical = {
            column.get("field_name")
            for column in pandas.get("columns", ())
            if column.get("pandas_type") == "categorical"
        }
        self._converters = _converters(schema, wanted)
        types = [
            self._converters[f.name](pa.array([], f.type)).type
            if f.name in self._converters
            else f.type
            for f in schema
        ]
        super().__init__(path, list(zip(schema.names, types, strict=True)), wanted, partitions)

    def is_categorical(self, place: int) -> bool:
        name = self._stored[place] if place < self.width else self.names.all[place]
        return name in self._categorical or super().is_categorical(place)

    def _pieces(self, places: Sequence[int], hints: Hints, ahead: bool) -> Iterator[Piece]:
        from pyarrow import parquet

        names, threaded = [self._stored[place] for place in places], get_num_threads() > 1
        with open_bytes(self.label) as stream:
            buffer_size = min(_PIECE_BYTES // len(names), 1 << 20)
            file = parquet.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False)
            rows = _piece_rows(self._row_bytes(file, names, places), len(names))
            batches = file.iter_batches(rows, columns=names, use_threads=threaded)
            if ahead and threaded and file.metadata.num_rows > rows:
                # One thread takes them in turn, so they stay in order.
                taken = in_order(lambda source: next(source, None), repeat(batches), 1, 3)
                batches = takewhile(lambda batch: batch is not None, taken)
            else:
                taken = batches
            start = 0
            try:
                for batch in batches:
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    columns |= {
                        n: f(columns[n]) for n, f in self._converters.items() if n in columns
                    }
                    yield Piece(start, [columns[name] for name in names])
                    start += batch.num_rows
            finally:
                taken.close()  # type: ignore[attr-defined]
            if start != file.metadata.num_rows:
                raise OSError(f"it declares {file.metadata.num_rows} rows but holds {start}")

    def _row_bytes(self, file: Any, names: list[str], places: Sequence[int]) -> float:
        """A long text that repeats takes little room in the file, so look at some rows too."""
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        stored = max((g.total_byte_size / max(g.num_rows, 1) for g in groups), default=0)
        texts = [n for n, at in zip(names, places, strict=True) if is_string(self.types[at])]
        probe = next(file.iter_batches(_PROBED_ROWS, columns=texts), None) if texts else None
        return max(stored, 8 * len(names) + (probe.nbytes / len(probe) if probe else 0))


class Frame(Table):
    """Of pandas or Polars, or anything else that Arrow can make a table of."""

    def __init__(self, frame: Any, wanted: Wanted) -> None:
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(frame, pandas.DataFrame):
            names = list(map(str, frame.columns))
            needed = set(map(loosely, wanted.names))
            self._columns = [
                _from_pandas(series if not wanted.only or loosely(name) in needed else series[:0])
                for name, (_, series) in zip(names, frame.items(), strict=True)
            ]
        else:
            frame = frame.collect() if hasattr(frame, "collect") else frame
            try:
                table = pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame)
            except (TypeError, ValueError) as error:
                raise TypeError(
                    "expected a file, a folder or a data frame that Arrow can read, "
                    f"got {type(frame).__name__}: {error}"
                ) from None
            names, self._columns = table.column_names, table.columns
        fields = [(name, column.type) for name, column in zip(names, self._columns, strict=True)]
        super().__init__("the data frame", fields, wanted, {})

    def _pieces(self, places: Sequence[int], hints: Hints, ahead: bool) -> Iterator[Piece]:
        columns = [self._columns[place] for place in places]
        total = len(columns[0])
        rows = _piece_rows(sum(c.nbytes for c in columns) / max(total, 1), len(columns))
        for start in range(0, total, rows):
            yield Piece(start, [column.slice(start, rows) for column in columns])


def _from_pandas(series: Any) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(series.dtype, pandas.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pandas.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(series.dtype, pandas.CategoricalDtype) and (
        series.cat.categories.dtype.kind in "mM"
        or series.cat.categories.inferred_type in ("interval", "period")
    ):  # spelled as pandas writes them to a text file
        series = series.cat.rename_categories(series.cat.categories.astype(str))
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types, which are read as text
        return pa.array(
            np.array(list(map(str, series)), object), STRING, mask=series.isna().to_numpy()
        )


def is_string(kind: Any) -> bool:
    return kind in (pa.string(), STRING, pa.string_view())
