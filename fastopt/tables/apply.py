"""New rows, stored as the training rows were."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastopt.data._program import Program
from fastopt.data.program import results
from fastopt.tables.encode.cells import cells_of, laid_out
from fastopt.tables.encode.drift import Drift, Known
from fastopt.tables.encode.expansion import expansion_of
from fastopt.tables.encode.target import checked_weights, known_labels, labelled_rows
from fastopt.tables.encode.vocabulary import Vocabulary, unpack_texts
from fastopt.tables.read.files import open_all
from fastopt.tables.read.kinds import Sample
from fastopt.tables.read.options import MARKERS, ReadOptions, as_list
from fastopt.tables.read.reader import Reader
from fastopt.tables.read.spelling import NUMBER, TEXT, Spelling
from fastopt.tables.read.table import Table, Wanted

_CHUNK_VALUES = 1 << 22


def options_like(stored: Mapping[str, Any], given: Mapping[str, Any]) -> ReadOptions:
    """What had to be said about the training table need not be said again."""
    lists = {
        name: stored.get(name, []) + as_list(given.get(name, ()))
        for name in ("missing", "not_missing", "text")
    }
    date_format = given.get("date_format") or stored["date_format"]
    return ReadOptions(**{**given, **lists, "date_format": date_format})


class Encoder:
    """An encoding, ready for use. Only the `needed` columns are read, by default all."""

    def __init__(self, encoding: Mapping[str, Any], needed: Collection[str] | None = None) -> None:
        self.encoding, (self._all, self.width) = encoding, laid_out(encoding)
        self.columns = [c for c in self._all if needed is None or c["name"] in needed]
        self.known = Known(self.columns)
        self.texts = {
            c["name"]: Vocabulary(unpack_texts(c["texts"]))
            for c in self.columns
            if c["kind"] == TEXT
        }
        self.learnt = {n: [m for m in MARKERS if m in v.codes] for n, v in self.texts.items()}

    @cached_property
    def expansion(self) -> Program:
        if "cells" in self.encoding:
            return Program(self.encoding["expansion"])
        return expansion_of(self._all, self.width)

    def stored(self, cells: np.ndarray) -> np.ndarray:
        """As a dataset with this encoding holds them. Version 1 held the features themselves."""
        return cells if "cells" in self.encoding else results(self.expansion, cells, dtype="f")

    def open(self, tables: Any, options: ReadOptions, more: Sequence[str] = ()) -> list[Table]:
        """`more` names other columns that will be read."""
        stored, old = self.encoding["reading"], self.encoding["reading"].get("version", 1) == 1
        wanted = Wanted(
            [*(column["name"] for column in self.columns), *more],
            stored.get("layout", ()),
            self.encoding["target"]["name"],
            stored.get("header", True),
            stored.get("encoding"),
            only=True,
            ticks=[c["name"] for c in self.columns if old and c["kind"] == NUMBER],
        )
        return open_all(tables, wanted, options)

    def batches(
        self,
        tables: Any,
        reading: Mapping[str, Any],
        others: Mapping[str, Spelling] | None = None,
        warns: bool = True,
    ) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        """The cells of every row, and its `others`. Columns are matched by name."""
        options, target = options_like(self.encoding["reading"], reading), self.encoding["target"]
        others = others or {}
        known = {c["name"]: Spelling(c["kind"], c["form"]) for c in self.columns} | dict(others)
        learnt = self.learnt | {target["name"]: [m for m in MARKERS if m in target["classes"]]}
        sources = self.open(tables, options, list(others))
        samples = [Sample(source, list(known), options, sources, known) for source in sources]
        spellings = [{name: each.spelling(name, known[name]) for name in known} for each in samples]
        drift, size = Drift(self.known), _CHUNK_VALUES // max(self.width, 256) * 4 + 1
        for source, spelled in zip(sources, spellings, strict=True):
            for read in Reader(source, spelled, options, learnt).batches():
                codes = {name: each.recognise(read[name]) for name, each in self.texts.items()}
                drift.add(cells := cells_of(self.columns, self.width, read | codes, read), read)
                for at in range(0, len(cells), size):
                    yield cells[at : at + size], {n: read[n][at : at + size] for n in others}
        if warns:
            drift.warn()


def labelled_chunks(
    encoder: Encoder,
    tables: Any,
    reading: Mapping[str, Any],
    counts: dict[str, int],
    weight: str | None = None,
) -> Iterator[tuple[np.ndarray, ...]]:
    """Stored rows, labels and any weights, of the rows that have a target."""
    target = encoder.encoding["target"]
    others = {target["name"]: Spelling(target["kind"], target["form"])}
    if weight:
        others[weight] = Spelling(NUMBER)
    for cells, read in encoder.batches(tables, reading, others):
        kept = labelled_rows(read | {"": cells}, target["name"])
        counts["rows_without_target"] += len(cells) - len(kept[""])
        weights = [checked_weights(weight, kept[weight])] if weight else []
        yield encoder.stored(kept[""]), known_labels(target, kept[target["name"]]), *weights
