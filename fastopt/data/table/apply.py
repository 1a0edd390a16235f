"""New rows, encoded as the training rows were."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastopt.data.table.features import Vocabulary, features_of, slices_of, unpack_texts, width_of
from fastopt.data.table.files import Files, batches_of
from fastopt.data.table.options import ReadOptions, as_list
from fastopt.data.table.spelling import TEXT, Spelling
from fastopt.data.table.target import known_labels, present


def _batches(
    encoding: dict[str, Any], tables: Any, reading: Mapping[str, Any], extra: list[dict[str, Any]]
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    stored, columns = encoding["reading"], encoding["columns"]
    missing = stored["missing"] + as_list(reading.get("missing", ()))
    date_format = reading.get("date_format") or stored["date_format"]
    text = stored.get("text", []) + as_list(reading.get("text", ()))
    options = ReadOptions(
        **{**reading, "text": text, "missing": missing, "date_format": date_format}
    )
    known = {column["name"]: Spelling(column["kind"], column["form"]) for column in columns + extra}
    texts = {c["name"]: Vocabulary(unpack_texts(c["texts"])) for c in columns if c["kind"] == TEXT}
    for whole in batches_of(Files(tables, list(known), options).readers(list(known), known)):
        whole |= {name: vocabulary.encode(whole[name]) for name, vocabulary in texts.items()}
        for batch in slices_of(whole, sum(map(width_of, columns))):
            yield features_of(columns, batch), batch


def feature_chunks(
    encoding: dict[str, Any], tables: Any, reading: Mapping[str, Any]
) -> Iterator[np.ndarray]:
    """Features for every row. Columns are matched by name, and others are ignored."""
    return (features for features, _ in _batches(encoding, tables, reading, []))


def labelled_chunks(
    encoding: dict[str, Any], tables: Any, reading: Mapping[str, Any], counts: dict[str, int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Features and labels of the rows that have a target."""
    target = encoding["target"]
    for features, batch in _batches(encoding, tables, reading, [target]):
        values = batch[target["name"]]
        keep = present(values)
        counts["rows_without_target"] += int((~keep).sum())
        values = values[keep] if isinstance(values, np.ndarray) else values.drop_null()
        yield features[keep], known_labels(target, values)
