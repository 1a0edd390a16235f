"""A few rows as Python holds them, stored without a parser.

Only values that can mean one thing go this way. Any other sends the rows to the table reader.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from fastopt.tables.apply import Encoder
from fastopt.tables.encode.cells import Column
from fastopt.tables.encode.vocabulary import MISSING_CODE
from fastopt.tables.encode.words import write_words
from fastopt.tables.read.options import ReadOptions
from fastopt.tables.read.spelling import BOOLEAN, DATE, SPACES, TEXT
from fastopt.tables.read.table import STRING

MOST_ROWS = 32  # of a frame; for more, Arrow is faster
_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_GAPS = "NoneType", "NAType", "NaTType"


class Unusual(Exception):
    """These rows need the table reader."""


def is_gap(value: Any) -> bool:
    return type(value).__name__ in _GAPS or (
        isinstance(value, float | np.floating) and value != value
    )


def _seconds(value: Any, column: Column) -> float:
    if type(value) is str and column["form"] in ("ISO", "") and value[4:8:3] == "--":
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise Unusual from None
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if not isinstance(value, datetime):
        raise Unusual
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


class Records:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, stored = encoder, encoder.encoding["reading"]
        options = ReadOptions(stored["missing"], stored.get("not_missing", ()))
        self._codes = set(options.missing_numbers)
        self._gaps = {
            name: {"", *options.missing, *options.markers} - set(learnt)
            for name, learnt in encoder.learnt.items()
        }

    def cells(self, rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
        encoder = self._encoder
        cells = np.zeros((len(rows), encoder.width), np.float32)
        for column in encoder.columns:
            name, at, texts = column["name"], column["cell"], []
            for out, row in zip(cells if len(rows) > 1 else (cells[0],), rows, strict=True):
                if (value := row.get(name, row)) is row:
                    raise Unusual
                if column["kind"] == TEXT:
                    texts.append(text := self._text(value, name))
                    out[at] = MISSING_CODE if text is None else encoder.texts[name].code_of(text)
                else:
                    out[at] = distance = self._number(value, column) - column["origin"]
                    if column["fine"]:
                        out[at + 1] = distance - float(out[at])
            if column.get("words"):
                write_words(pa.array(texts, STRING), cells[:, at + 1 : at + 1 + column["words"]])
        return cells

    def _text(self, value: Any, name: str) -> str | None:
        if type(value) is int:
            value = str(value)
        if type(value) is str:
            text = value.strip(SPACES).replace("\u00a0", " ")
            return None if text in self._gaps[name] else text
        if is_gap(value):
            return None
        raise Unusual

    def _number(self, value: Any, column: Column) -> float:
        kind = column["kind"]
        if type(value) in _NUMBERS and kind != DATE and -1e38 <= value <= 1e38:
            return math.nan if kind != BOOLEAN and value in self._codes else float(value)
        if is_gap(value):
            return math.nan
        if kind == DATE:
            return _seconds(value, column)
        raise Unusual


def as_table(rows: Sequence[Mapping[Any, Any]]) -> Any:
    """A key that a row lacks is a missing value in it, as in a frame."""
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("every row in a list of dicts must be a dict")
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({str(name): _column([row.get(name) for row in rows]) for name in names})


def _column(values: list[Any]) -> Any:
    values = [None if is_gap(value) else value for value in values]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # several types, which are read as text
        return pa.array([value if value is None else str(value) for value in values], STRING)
