"""How a table's rows are stored: a few float32 cells for each column, from its "cell" on.

A number is its distance from the column's "origin", or NaN. If it is "fine", a second cell has what
float32 rounded off. A text is its code, and then as many "words" as the column keeps.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.data.program import Builder
from fastopt.tables.encode.words import write_words
from fastopt.tables.read.spelling import TEXT

Column = Mapping[str, Any]


def cells_in(column: Column) -> range:
    more = column["words"] if column["kind"] == TEXT else column["fine"]
    return range(column["cell"], column["cell"] + 1 + more)


def cells_of(
    columns: Sequence[Column], width: int, batch: Mapping[str, Any], texts: Mapping[str, Any]
) -> np.ndarray:
    """`batch` has float64s, and codes for the `texts`. Cells of no column are zero."""
    rows = len(next(iter(batch.values())))
    # Columns a power of two apart would compete for cache sets as they are transposed.
    out = np.zeros((width, rows + 16), np.float32)[:, :rows]
    for column in columns:
        values, at = batch[name := column["name"]], column["cell"]
        if column["kind"] == TEXT:
            out[at] = values
            if column["words"]:
                write_words(texts[name], out[at + 1 : at + 1 + column["words"]].T)
        else:
            np.subtract(values, column["origin"], out=out[at], casting="unsafe")
            if column["fine"]:
                out[at + 1] = values - column["origin"] - out[at]
    return _transposed(out)


def _transposed(values: np.ndarray) -> np.ndarray:
    """A few rows at a time, which stay in cache."""
    out = np.empty(values.shape[::-1], values.dtype)
    for start in range(0, len(out), 256):
        out[start : start + 256] = values[:, start : start + 256].T
    return out


def distance_of(builder: Builder, column: Column) -> int:
    """The register of a number less its origin."""
    at = column["cell"]
    return builder.mix(at, 1, at + 1, 1) if column["fine"] else at


def value_of(builder: Builder, column: Column) -> int:
    """The register of a number, or of a text's code."""
    if column["kind"] == TEXT:
        return column["cell"]
    distance = distance_of(builder, column)
    return builder.mix(distance, r=column["origin"]) if column["origin"] else distance


def laid_out(encoding: Mapping[str, Any]) -> tuple[list[Column], int]:
    """Its columns, and the cells in a row. Version 1 stored no cells, so its columns get some."""
    if "cells" in encoding:
        return encoding["columns"], encoding["cells"]
    columns: list[Column] = [
        column | {"cell": 2 * at, "origin": column.get("center"), "fine": True, "words": 0}
        for at, column in enumerate(encoding["columns"])
    ]
    return columns, 2 * len(columns)
