"""One pass over parsed rows, which stores their cells and learns how to encode them."""

from collections.abc import Collection, Mapping, Sequence
from typing import IO, Any

import numpy as np

from fastopt.support import storage
from fastopt.support.options import option
from fastopt.tables.encode.cells import cells_in, cells_of
from fastopt.tables.encode.expansion import expansion_of, width_of
from fastopt.tables.encode.growing import GrowingArray
from fastopt.tables.encode.statistics import Numbers, Texts
from fastopt.tables.encode.target import Target, checked_weights, labelled_rows
from fastopt.tables.limits import MOST_TEXTS
from fastopt.tables.read.spelling import TEXT, Spelling

_IDENTIFIER_TEXTS = 500_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 4096, 1 << 23


class Conversion:
    """Writes the `files` of cells, of targets and of any weights.

    A column whose texts do not repeat is taken for an identifier, unless it is `recurring`.
    Columns that an `earlier` encoding has are kept, whatever they hold now.
    """

    def __init__(
        self,
        files: Sequence[IO[bytes]],
        spellings: Mapping[str, Spelling],
        target: Target,
        weight: str | None,
        recurring: Collection[str],
        earlier: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._arrays, self._target, self._weight = list(map(GrowingArray, files)), target, weight
        self._earlier, listed = (
            earlier,
            {n for n, c in earlier.items() if "texts" in c and len(c["texts"]["ends"])},
        )
        texts = sum(spelling.kind == TEXT for spelling in spellings.values())
        patience = min(max(MOST_TEXTS // (2 * texts + 1), 1000), _IDENTIFIER_TEXTS)
        self._columns = {
            name: Texts(name, None if name in {*recurring, *listed} else patience, name in listed)
            if spelling.kind == TEXT
            else Numbers(name, spelling)
            for name, spelling in spellings.items()
            if name not in (target.name, weight)
        }
        self._texts = [column for column in self._columns.values() if isinstance(column, Texts)]
        self._layouts = [column.layout for column in self._columns.values()]
        self.rows = self.unlabelled = self._cells = 0

    def add(self, read: dict[str, Any], table: int) -> int:
        batch, total = labelled_rows(read, self._target.name), len(read[self._target.name])
        if rows := len(batch[self._target.name]):
            for name, column in () if self.rows else self._columns.items():
                column.lay_out(batch[name])
                if self._earlier.get(name, {}).get("words"):
                    column.layout["words"] = self._earlier[name]["words"]
                column.layout["cell"] = self._cells
                self._cells = cells_in(column.layout).stop
            self._arrays[1].append(self._target.add(batch[self._target.name], table))
            if self._weight:
                self._arrays[2].append(checked_weights(self._weight, batch[self._weight]))
            if coded := {name: c.add(batch[name], table) for name, c in self._columns.items()}:
                self._arrays[0].append(cells_of(self._layouts, self._cells, coded, batch))
            self._check_texts()
        self.rows, self.unlabelled = self.rows + rows, self.unlabelled + total - rows
        return total

    def _check_texts(self) -> None:
        if sum(len(column.vocabulary.codes) for column in self._texts) > MOST_TEXTS:
            most = max(self._texts, key=lambda column: len(column.vocabulary))
            raise ValueError(
                f"the text columns have over {MOST_TEXTS:,} distinct values, the limit, and "
                f"{most.name!r} has the most: group its rare values, "
                f"or leave it out with {option('drop')}"
            )

    def misjudged(self) -> list[str]:
        """The columns that were taken for identifiers, but whose texts have come round again."""
        return [column.name for column in self._texts if column.misjudged]

    def _merge_spellings(self) -> None:
        recodes = {column.layout["cell"]: column.finish() for column in self._texts}

        def merged(cells: np.ndarray) -> np.ndarray:
            for at, recode in recodes.items():
                if recode is not None:
                    cells[:, at] = recode[cells[:, at].astype(np.intp)]
            return cells

        if any(recode is not None for recode in recodes.values()):
            self._arrays[0].rewrite(merged)

    def finish(self, reading: dict[str, Any]) -> dict[str, Any]:
        """The encoding. It has the columns that can serve as features.

        Its id covers what decides the features, and not how a file was saved.
        """
        target = self._target.finish()
        if not self._columns:
            raise ValueError("no column but the target can serve as a feature")
        self._arrays[1].rewrite(self._target.labels)
        self._merge_spellings()
        cells, *_ = (array.finish() for array in self._arrays)
        sample = cells[:: len(cells) // min(_SAMPLE_ROWS, _SAMPLE_CELLS // self._cells) + 1]
        for column in self._columns.values():
            if isinstance(column, Numbers) and column.has_outliers:
                column.tame(sample[:, column.layout["cell"]])
        self._encodings = {name: column.encoding() for name, column in self._columns.items()}
        used = [
            each
            for name, each in self._encodings.items()
            if width_of(each) or name in self._earlier
        ]
        if not used:
            raise ValueError("no column but the target can serve as a feature")
        meaning = {name: reading[name] for name in ("missing", "date_format", "text")}
        identity = storage.digest({"columns": used, "target": target, "reading": meaning})
        for each in used:
            each["unknown_share"] = self._columns[each["name"]].unknown_share
        encoding = {"columns": used, "target": target, "weight": self._weight, "reading": reading}
        expansion = expansion_of(used, self._cells).arrays
        return encoding | {"id": identity, "cells": self._cells, "expansion": expansion}

    def report(self) -> dict[str, str]:
        return {
            name: column.describe(self._encodings[name]) for name, column in self._columns.items()
        }
