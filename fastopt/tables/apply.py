"""New rows, encoded as the training rows were."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastopt.tables.encode.drift import Drift
from fastopt.tables.encode.features import features_of, slices_of, width_of
from fastopt.tables.encode.target import known_labels, present
from fastopt.tables.encode.vocabulary import Vocabulary, unpack_texts
from fastopt.tables.read.files import open_all
from fastopt.tables.read.kinds import Sample
from fastopt.tables.read.options import MARKERS, ReadOptions, as_list
from fastopt.tables.read.reader import Reader
from fastopt.tables.read.spelling import NUMBER, TEXT, Spelling
from fastopt.tables.read.table import Wanted


def _options(stored: Mapping[str, Any], given: Mapping[str, Any]) -> ReadOptions:
    """What had to be said about the training table need not be said again."""
    lists = {
        name: stored.get(name, []) + as_list(given.get(name, ()))
        for name in ("missing", "not_missing", "text")
    }
    date_format = given.get("date_format") or stored["date_format"]
    return ReadOptions(**{**given, **lists, "date_format": date_format})


def _batches(
    encoding: dict[str, Any], tables: Any, reading: Mapping[str, Any], labelled: bool
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    stored, columns, target = encoding["reading"], encoding["columns"], encoding["target"]
    options = _options(stored, reading)
    known = {c["name"]: Spelling(c["kind"], c["form"]) for c in columns + [target] * labelled}
    texts = {c["name"]: Vocabulary(unpack_texts(c["texts"])) for c in columns if c["kind"] == TEXT}
    learnt = {name: [m for m in MARKERS if m in each.codes] for name, each in texts.items()}
    if labelled:
        learnt[target["name"]] = [m for m in MARKERS if m in target["classes"]]
    wanted = Wanted(
        list(known),
        stored.get("layout", ()),
        target["name"],
        stored.get("header", True),
        stored.get("encoding"),
        only=True,
        ticks=() if stored.get("version", 1) > 1 else [n for n in known if known[n].kind == NUMBER],
    )
    sources = open_all(tables, wanted, options)
    samples = [Sample(source, list(known), options, sources, known) for source in sources]
    spellings = [{name: each.spelling(name, known[name]) for name in known} for each in samples]
    drift, width = Drift(columns), sum(map(width_of, columns))
    for source, spelled in zip(sources, spellings, strict=True):
        for read in Reader(source, spelled, options, learnt).batches():
            whole = read | {name: each.recognise(read[name]) for name, each in texts.items()}
            drift.add(whole, read)
            for batch in slices_of(whole, width):
                yield features_of(columns, batch), batch
    drift.warn()


def feature_chunks(
    encoding: dict[str, Any], tables: Any, reading: Mapping[str, Any]
) -> Iterator[np.ndarray]:
    """Features for every row. Columns are matched by name, and others are ignored."""
    return (features for features, _ in _batches(encoding, tables, reading, False))


def labelled_chunks(
    encoding: dict[str, Any], tables: Any, reading: Mapping[str, Any], counts: dict[str, int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Features and labels of the rows that have a target."""
    target = encoding["target"]
    for features, batch in _batches(encoding, tables, reading, True):
        values = batch[target["name"]]
        keep = present(values)
        counts["rows_without_target"] += int((~keep).sum())
        values = values[keep] if isinstance(values, np.ndarray) else values.drop_null()
        yield features[keep], known_labels(target, values)
