"""Two passes over parsed rows: one for statistics, and one that encodes by them."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import IO, Any

import numpy as np

from fastopt.runtime._pool import get_num_threads
from fastopt.tables.encode.features import features_of, slices_of, width_of
from fastopt.tables.encode.statistics import Numbers, Texts
from fastopt.tables.encode.summaries import Summaries, folds_of
from fastopt.tables.encode.target import Target, present
from fastopt.tables.limits import MOST_TEXTS
from fastopt.tables.read.ahead import in_order
from fastopt.tables.read.spelling import TEXT, Spelling

_IDENTIFIER_TEXTS = 500_000
_WIDE = 500  # features; beyond, the time goes to Python's calls, which threads cannot share


class Conversion:
    """Batches wait in `spool` until the statistics that encode them are complete.

    A column whose texts do not repeat is taken for an identifier, unless it is `recurring`.
    `merging` makes one category of its several spellings.
    """

    def __init__(
        self,
        spool: IO[bytes],
        spellings: Mapping[str, Spelling],
        target: Target,
        recurring: Collection[str],
        merging: bool,
    ) -> None:
        self._spool, self._target, self._merging = spool, target, merging
        texts = sum(spelling.kind == TEXT for spelling in spellings.values())
        patience = min(max(MOST_TEXTS // (2 * texts + 1), 1000), _IDENTIFIER_TEXTS)
        self._columns = {
            name: Texts(name, None if name in recurring else patience)
            if spelling.kind == TEXT
            else Numbers(name, spelling)
            for name, spelling in spellings.items()
            if name != target.name
        }
        self._texts = [column for column in self._columns.values() if isinstance(column, Texts)]
        self._sizes: list[int] = []
        self._dtypes: dict[str, np.dtype] = {}
        self.rows = self.unlabelled = 0

    def add(self, batch: dict[str, Any], table: int) -> int:
        keep = present(batch[self._target.name])
        if not keep.all():
            batch = {
                n: v[keep] if isinstance(v, np.ndarray) else v.filter(keep)
                for n, v in batch.items()
            }
        rows = int(keep.sum())
        self.rows, self.unlabelled = self.rows + rows, self.unlabelled + len(keep) - rows
        if rows:
            self._sizes.append(rows)
            self._write(self._target.name, self._target.add(batch[self._target.name], table))
            for name, column in self._columns.items():
                self._write(name, column.add(batch[name], table))
            self._check_texts()
        return len(keep)

    def _check_texts(self) -> None:
        if sum(len(column.vocabulary.codes) for column in self._texts) > MOST_TEXTS:
            most = max(self._texts, key=lambda column: len(column.vocabulary))
            raise ValueError(
                f"the text columns have over {MOST_TEXTS:,} distinct values, the limit, and "
                f"{most.name!r} has the most: group its rare values, or leave it out with --drop"
            )

    def misjudged(self) -> list[str]:
        """The columns that were taken for identifiers, but whose texts have come round again."""
        return [column.name for column in self._texts if column.misjudged]

    def _write(self, name: str, values: np.ndarray) -> None:
        self._dtypes[name] = values.dtype
        self._spool.write(values.data)

    def _replay(self) -> Iterator[tuple[dict[str, np.ndarray], int]]:
        """Each batch, with final codes and labels, and the number of its first row."""
        self._spool.seek(0)
        start = 0
        for rows in self._sizes:
            batch = {name: np.empty(rows, dtype) for name, dtype in self._dtypes.items()}
            for values in batch.values():
                self._spool.readinto(values.data)  # type: ignore[attr-defined]
            batch |= {column.name: column.final_codes(batch[column.name]) for column in self._texts}
            batch[self._target.name] = self._target.labels(batch[self._target.name])
            yield batch, start
            start += rows

    def finish(self, reading: dict[str, Any]) -> dict[str, Any]:
        """The encoding. Its id covers what decides the features, and not how a file was saved."""
        target = self._target.finish()
        for column in self._texts:
            column.finish(self._merging)
        self._encodings = {name: column.encoding() for name, column in self._columns.items()}
        self._summarise()
        self._used = [column for column in self._encodings.values() if width_of(column)]
        if not self._used:
            raise ValueError("no column but the target can serve as a feature")
        meaning = {name: reading[name] for name in ("missing", "date_format", "text")}
        summary = json.dumps(
            {"columns": self._used, "target": target, "reading": meaning},
            default=lambda array: hashlib.sha256(array.tobytes()).hexdigest(),
        )
        for used in self._used:
            used["unknown_share"] = self._columns[used["name"]].unknown_share
        identity = hashlib.sha256(summary.encode()).hexdigest()[:16]
        return {"columns": self._used, "target": target, "reading": reading, "id": identity}

    def _summarise(self) -> None:
        self._summaries: dict[str, Summaries] = {}
        many = [column for column in self._texts if column.needs_summaries]
        for batch, start in self._replay() if many else ():
            signals = self._target.signals(batch[self._target.name])
            folds = folds_of(start, len(signals))
            for column in many:
                if column.name not in self._summaries:
                    self._summaries[column.name] = Summaries(
                        len(column.vocabulary), signals.shape[1]
                    )
                self._summaries[column.name].add(batch[column.name], folds, signals)
        for name, summaries in self._summaries.items():
            self._encodings[name]["summaries"] = summaries.finish()

    def report(self) -> dict[str, str]:
        return {
            name: column.describe(self._encodings[name]) for name, column in self._columns.items()
        }

    def chunks(self, count: Callable[[int], Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Features and labels. Threads encode the next rows while the caller writes these."""
        width = sum(map(width_of, self._used))
        threads = min(get_num_threads(), 4) if len(self._sizes) > 1 and width < _WIDE else 1
        for features, labels in in_order(
            self._encode, self._slices(width), threads, 2 * threads - 1
        ):
            yield features, labels
            count(len(labels))

    def _slices(self, width: int) -> Iterator[tuple[dict[str, np.ndarray], int]]:
        for whole, start in self._replay():
            for batch in slices_of(whole, width):
                yield batch, start
                start += len(batch[self._target.name])

    def _encode(self, rows: tuple[dict[str, np.ndarray], int]) -> tuple[np.ndarray, np.ndarray]:
        batch, start = rows
        for name, column in self._columns.items():
            if isinstance(column, Numbers):
                batch[name] = np.add(batch[name], column.origin, dtype=np.float64)
        labels = batch[self._target.name]
        folds = folds_of(start, len(labels) if self._summaries else 0)
        own = {
            name: each.for_training(batch[name], folds) for name, each in self._summaries.items()
        }
        return np.ascontiguousarray(features_of(self._used, batch, own)), labels
