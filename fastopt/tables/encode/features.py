"""How each column becomes features. An encoding is plain values and arrays, so it can be stored."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from fastopt.tables.read.spelling import DATE, TEXT

PERIODS = {"time of year": 365.2425 * 86400, "day of week": 7 * 86400, "time of day": 86400}


def width_of(column: dict[str, Any]) -> int:
    if column["kind"] == TEXT:
        return len(column["one_hot"]) + column["summaries"].shape[1]
    return bool(column["spread"]) + column["flag_missing"] + 2 * len(column["periods"])


def write_features(
    column: dict[str, Any], values: np.ndarray, out: np.ndarray, summaries: Any = None
) -> None:
    """Fill `out`, which has a row for each of the column's features.

    A text column's values are codes. `summaries` replaces the stored ones, for training rows.
    """
    if column["kind"] == TEXT:
        hot = len(column["one_hot"])
        np.equal(column["one_hot"][:, None], values, out=out[:hot], casting="unsafe")
        if len(out) > hot:
            out[hot:] = (column["summaries"][values] if summaries is None else summaries).T
        return
    missing, rows = np.isnan(values), iter(out)
    if column["spread"]:
        np.multiply(
            values - column["center"], 1 / column["spread"], out=next(rows), casting="unsafe"
        )
    for period in column["periods"] if column["kind"] == DATE else ():
        angle = values % PERIODS[period] * (2 * np.pi / PERIODS[period])
        next(rows)[...], next(rows)[...] = np.sin(angle), np.cos(angle)
    if missing.any():
        out[:, missing] = 0
    if column["flag_missing"]:
        next(rows)[...] = missing


def features_of(
    columns: list[dict[str, Any]], batch: dict[str, np.ndarray], summaries: Any = None
) -> np.ndarray:
    """(rows, features), in Fortran order."""
    widths = list(map(width_of, columns))
    out = np.empty((sum(widths), len(batch[columns[0]["name"]])), np.float32)
    for column, end, width in zip(columns, accumulate(widths), widths, strict=True):
        name = column["name"]
        write_features(column, batch[name], out[end - width : end], (summaries or {}).get(name))
    return out.T


def slices_of(batch: dict[str, np.ndarray], features: int) -> Iterator[dict[str, np.ndarray]]:
    """Pieces whose features take a few megabytes; more if wide, as each column has a cost."""
    rows = len(next(iter(batch.values())))
    size = max((1 << 20) // features, min(512, (1 << 24) // features), 1)
    for start in range(0, rows, size):
        yield {name: values[start : start + size] for name, values in batch.items()}
