"""`convert`: tables to a dataset folder, parsing each file once, in bounded memory."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from fastopt.data.dataset import Dataset
from fastopt.data.folder import check_target
from fastopt.data.table.apply import labelled_chunks
from fastopt.data.table.features import features_of, slices_of, width_of
from fastopt.data.table.files import Files, batches_of
from fastopt.data.table.options import ReadOptions, as_list
from fastopt.data.table.reader import Reader
from fastopt.data.table.source import match
from fastopt.data.table.spelling import BOOLEAN, TEXT, Spelling
from fastopt.data.table.statistics import Numbers, Texts
from fastopt.data.table.summaries import Summaries, folds_of
from fastopt.data.table.target import CLASSIFICATION, REGRESSION, Target, present

_TEXTS = 1_000_000  # distinct texts remembered, shared among the text columns that ask for them


def convert(
    tables: Any,
    folder: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    task: str | None = None,
    like: Any = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **reading: Any,
) -> Dataset:
    """Turn CSV, TSV (either may be gzipped) or Parquet files, or a data frame, into a dataset.

    drop: columns to leave out. text: columns to read as categories, whatever they look like.
    task: "classification" or "regression"; by default the target decides.
    like: a converted dataset or its model, whose encoding is used in place of a new one.
    reading: `missing`, `decimal`, `date_format` and `encoding`, for when a message asks for them.

    `metadata["report"]` of the result says what became of each column.
    """
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"task must be {CLASSIFICATION} or {REGRESSION}, got {task!r}")
    check_target(Path(folder), overwrite)
    if like is not None:
        if getattr(like, "encoding", None) is None:
            raise ValueError("like must be a converted dataset, or a model trained on one")
        counts: dict[str, Any] = {"rows_without_target": 0}  # complete once the chunks are written
        labelled = labelled_chunks(like.encoding, tables, reading | {"text": text}, counts)
        return Dataset.write(
            folder, labelled, overwrite=overwrite, metadata=counts, encoding=like.encoding
        )
    if target is None:
        raise TypeError("convert needs the name of the target column")

    options = ReadOptions(text=text, **reading)
    readers, target, report = _open(tables, str(target), as_list(drop), task, options)
    nearest = next(
        parent for parent in (Path(folder), *Path(folder).resolve().parents) if parent.is_dir()
    )
    hidden = None if progress is None else not progress
    # Beside the output, because the system's temporary folder may be in memory.
    with tempfile.TemporaryFile(dir=nearest) as spool:
        job = _Conversion(spool, readers[0].spellings, target, task)
        with tqdm(desc="reading", unit=" rows", unit_scale=True, disable=hidden) as bar:
            for batch in batches_of(readers):
                bar.update(job.add(batch))
        encoding = job.finish(options)
        metadata = {"report": job.report() | report, "rows_without_target": job.unlabelled}
        with tqdm(
            desc="writing", total=job.rows, unit=" rows", unit_scale=True, disable=hidden
        ) as bar:
            chunks = job.chunks(bar)
            return Dataset.write(
                folder, chunks, overwrite=overwrite, metadata=metadata, encoding=encoding
            )


def _open(
    tables: Any,
    target: str,
    drop: list[str],
    task: str | None,
    options: ReadOptions,
) -> tuple[list[Reader], str, dict[str, str]]:
    files = Files(tables, [target], options)
    first = files.sources[0]
    first.require([*drop, *options.text])
    columns = list(first.types)
    target, dropped = (
        match(target, columns) or target,
        [match(name, columns) or name for name in drop],
    )
    if target in dropped:
        raise ValueError(f"{target!r} is the target, so it cannot be dropped")
    for source in files.sources[1:]:
        if extra := [name for name in source.types if not match(name, columns)]:
            raise ValueError(f"{source.label} has columns that {first.label} lacks: {extra}")
    names = [name for name in columns if name not in dropped]
    known = {match(name, columns) or name: Spelling(TEXT) for name in options.text}
    readers = files.readers(names, known)
    if readers[0].labels_are_text(target, task == CLASSIFICATION) and task != REGRESSION:
        readers = files.readers(names, known | {target: Spelling(TEXT)})
        if first.types[target] == "BOOLEAN":  # so that predictions are booleans again
            readers[0].spellings[target] = Spelling(TEXT, BOOLEAN)
    report = dict.fromkeys(dropped, "left out, as asked")
    if first.unnamed:
        report["(no name)"] = f"{first.unnamed} left out: a column needs a name"
    return readers, target, report


class _Conversion:
    """Parsed batches wait in `spool` until the statistics that encode them are complete."""

    def __init__(
        self, spool: IO[bytes], spellings: dict[str, Spelling], target: str, task: str | None
    ) -> None:
        self._spool, self._target = spool, Target(target, spellings[target], task)
        self._columns = {
            name: Texts(name) if spelling.kind == TEXT else Numbers(name, spelling)
            for name, spelling in spellings.items()
            if name != target
        }
        self._texts = [column for column in self._columns.values() if isinstance(column, Texts)]
        self._sizes: list[int] = []
        self._dtypes: dict[str, np.dtype] = {}
        self.rows = self.unlabelled = 0

    def add(self, batch: dict[str, Any]) -> int:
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
            self._write(self._target.name, self._target.add(batch[self._target.name]))
            # No column may take over half of what is left, so an identifier starves no other.
            free = _TEXTS - sum(len(column.vocabulary) for column in self._texts)
            for name, column in self._columns.items():
                used = len(column.vocabulary) if isinstance(column, Texts) else 0
                self._write(name, column.add(batch[name], max(free - used, 1000 - used)))
        return len(keep)

    def _write(self, name: str, values: np.ndarray) -> None:
        self._dtypes[name] = values.dtype
        self._spool.write(values.data)

    def _replay(self) -> Iterator[tuple[dict[str, np.ndarray], int]]:
        """Each batch, with final labels, and the number of its first row."""
        self._spool.seek(0)
        buffers = {name: np.empty(max(self._sizes), dtype) for name, dtype in self._dtypes.items()}
        start = 0
        for rows in self._sizes:
            batch = {name: buffer[:rows] for name, buffer in buffers.items()}
            for values in batch.values():
                self._spool.readinto(values.data)  # type: ignore[attr-defined]
            batch[self._target.name] = self._target.labels(batch[self._target.name])
            yield batch, start
            start += rows

    def finish(self, options: ReadOptions) -> dict[str, Any]:
        target = self._target.finish()
        self._encodings = {name: column.encoding() for name, column in self._columns.items()}
        self._summaries: dict[str, Summaries] = {}
        if many := [column for column in self._texts if column.needs_summaries]:
            for batch, start in self._replay():
                signals = self._target.signals(batch[target["name"]])
                folds = folds_of(start, len(signals))
                for column in many:
                    if column.name not in self._summaries:
                        self._summaries[column.name] = Summaries(
                            len(column.vocabulary), signals.shape[1]
                        )
                    self._summaries[column.name].add(batch[column.name], folds, signals)
        for name, summaries in self._summaries.items():
            self._encodings[name]["summaries"] = summaries.finish()
        self._used = [column for column in self._encodings.values() if width_of(column)]
        if not self._used:
            raise ValueError("no column but the target can serve as a feature")
        reading = {
            "missing": options.missing,
            "date_format": options.date_format,
            "text": options.text,
        }
        encoding = {"columns": self._used, "target": target, "reading": reading}
        summary = json.dumps(
            encoding, default=lambda array: hashlib.sha256(array.tobytes()).hexdigest()
        )
        return encoding | {"id": hashlib.sha256(summary.encode()).hexdigest()[:16]}

    def report(self) -> dict[str, str]:
        return {
            name: column.describe(self._encodings[name]) for name, column in self._columns.items()
        }

    def chunks(self, bar: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for whole, start in self._replay():
            for name, column in self._columns.items():
                if isinstance(column, Numbers):
                    whole[name] = np.add(whole[name], column.origin, dtype=np.float64)
            for batch in slices_of(whole, sum(map(width_of, self._used))):
                labels = batch[self._target.name]
                folds = folds_of(start, len(labels) if self._summaries else 0)
                own = {n: s.for_training(batch[n], folds) for n, s in self._summaries.items()}
                yield features_of(self._used, batch, own), labels
                start += len(labels)
                bar.update(len(labels))
