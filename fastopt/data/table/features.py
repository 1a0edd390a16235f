"""How each column becomes features. An encoding is plain values and arrays, so it can be stored."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastopt.data.table.spelling import DATE, TEXT

MISSING_CODE, UNKNOWN_CODE = 0, 1  # then one code for each known text
_BOOLEANS = pa.array(["true", "false"])
PERIODS = {"time of year": 365.2425 * 86400, "day of week": 7 * 86400, "time of day": 86400}


def pack_texts(texts: Iterable[str]) -> dict[str, np.ndarray]:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([len(text) for text in encoded], dtype=np.int64)
    return {"bytes": np.frombuffer(b"".join(encoded), np.uint8), "ends": ends}


def unpack_texts(packed: dict[str, np.ndarray]) -> Iterator[str]:
    data, ends = packed["bytes"].tobytes(), packed["ends"].tolist()
    return (data[start:end].decode() for start, end in zip([0, *ends], ends, strict=False))


def canonical(label: Any) -> Any:
    """Programs write booleans as True, true or TRUE, and all mean the same."""
    text = str(label).lower() if isinstance(label, str | bool) else None
    return text if text in ("true", "false") else label


class Vocabulary:
    """Numbers texts in the order in which they first appear."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.codes = {text: code for code, text in enumerate(texts, UNKNOWN_CODE + 1)}
        self._spelled: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.codes) + 2

    def encode(self, texts: pa.Array, room: int = 0) -> np.ndarray:
        """Codes, after adding up to `room` new texts. Any others are UNKNOWN_CODE."""
        coded, limit = texts.dictionary_encode(), len(self.codes) + room
        distinct = coded.dictionary.to_pylist()
        for at in pc.indices_nonzero(
            pc.is_in(pc.utf8_lower(coded.dictionary), _BOOLEANS)
        ).to_pylist():
            word = canonical(distinct[at])
            usual = [text for text in (word, word.title(), word.upper()) if text in self.codes]
            distinct[at] = self._spelled.setdefault(word, usual[0] if usual else distinct[at])
        for text in distinct if room > 0 else ():
            if text not in self.codes and len(self.codes) < limit:
                self.codes[text] = len(self.codes) + 2
        table = [self.codes.get(text, UNKNOWN_CODE) for text in distinct]
        return np.array([*table, MISSING_CODE], np.int32)[coded.indices.fill_null(-1).to_numpy()]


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
    for column, part in zip(columns, np.split(out, np.cumsum(widths)[:-1]), strict=True):
        write_features(column, batch[column["name"]], part, (summaries or {}).get(column["name"]))
    return out.T


def slices_of(batch: dict[str, np.ndarray], features: int) -> Iterator[dict[str, np.ndarray]]:
    """Pieces of a batch whose features take a few megabytes."""
    rows, size = len(next(iter(batch.values()))), max((1 << 20) // features, 64)
    for start in range(0, rows, size):
        yield {name: values[start : start + size] for name, values in batch.items()}
