"""`convert`: tables to a dataset folder, parsing each file once, in bounded memory."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from fastopt.data.dataset import Dataset
from fastopt.data.folder import check_target
from fastopt.data.table.apply import labelled_chunks
from fastopt.data.table.conversion import Conversion
from fastopt.data.table.files import open_all
from fastopt.data.table.kinds import Sample, spell_all
from fastopt.data.table.options import ReadOptions, as_list
from fastopt.data.table.reader import Reader
from fastopt.data.table.source import Source, Wanted
from fastopt.data.table.spelling import TEXT, Spelling
from fastopt.data.table.target import CLASSIFICATION, REGRESSION, Target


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
    reading: `missing`, `not_missing`, `decimal`, `date_format`, `encoding` and `header`, for when
        a message asks for them.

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

    plan = _Plan(tables, str(target), as_list(drop), task, ReadOptions(text=text, **reading))
    nearest = next(
        parent for parent in (Path(folder), *Path(folder).resolve().parents) if parent.is_dir()
    )
    bar: dict[str, Any] = {"unit": " rows", "unit_scale": True}
    bar["disable"] = None if progress is None else not progress
    # Beside the output, because the system's temporary folder may be in memory.
    with tempfile.TemporaryFile(dir=nearest) as spool:
        with tqdm(desc="reading", **bar) as reading_bar:
            job = plan.read(spool, reading_bar)
        encoding = job.finish(plan.reading())
        metadata = {"report": job.report() | plan.left_out, "rows_without_target": job.unlabelled}
        with tqdm(desc="writing", total=job.rows, **bar) as writing_bar:
            chunks = job.chunks(writing_bar.update)
            return Dataset.write(
                folder, chunks, overwrite=overwrite, metadata=metadata, encoding=encoding
            )


class _Plan:
    """Which columns to read from which tables, and as what."""

    def __init__(
        self, tables: Any, target: str, drop: list[str], task: str | None, options: ReadOptions
    ) -> None:
        self._options, self._task = options, task
        sources = open_all(tables, Wanted([target]), options)
        self._first = first = sources[0]
        self._target = first.name_of(target)
        known = {first.name_of(name): Spelling(TEXT) for name in options.text}
        names = self._choose_columns(sources, drop, known)
        samples = [Sample(source, names, options, sources, known) for source in sources]
        if self._target not in known:
            judge = next((each for each in samples if each.has_values(self._target)), samples[0])
            known[self._target] = judge.target_spelling(self._target, task)
            if judge.is_categorical(self._target):
                self._task = task or CLASSIFICATION
        spellings = spell_all(samples, names, known)
        self._spellings = spellings[0]
        if known[self._target].kind == TEXT:
            self._spellings = self._spellings | {self._target: known[self._target]}
        self._readers = [Reader(*pair, options) for pair in zip(sources, spellings, strict=True)]

    def _choose_columns(self, sources: list[Source], drop: list[str], asked: Any) -> list[str]:
        first, every = sources[0], sources[0].names.all
        dropped = [
            every[at] for name in drop for at in first.names.places(name) or [first.place(name)]
        ]
        if self._target in dropped:
            raise ValueError(f"{self._target!r} is the target, so it cannot be dropped")
        indexes = [n for n in every if first.is_index(n) and n != self._target and n not in asked]
        self.left_out = dict.fromkeys(indexes, "left out: the index that pandas saved")
        self.left_out |= dict.fromkeys(dropped, "left out, as asked")
        names = [name for name in every if name and name not in self.left_out]
        if unnamed := every.count(""):
            self.left_out["(no name)"] = f"{unnamed} left out: a column needs a name"
        for source in sources[1:]:
            others = [name for name in source.names.all if name and not source.is_index(name)]
            if extra := [name for name in others if not first.names.places(name)]:
                raise ValueError(f"{source.label} has columns that {first.label} lacks: {extra}")
            if len({source.place(name) for name in names}) < len(names):
                raise ValueError(f"{source.label} lacks a column that differs from another in case")
        return names

    def read(self, spool: IO[bytes], bar: Any, recurring: Sequence[str] = ()) -> Conversion:
        target = Target(self._target, self._spellings[self._target], self._task)
        job = Conversion(spool, self._spellings, target, recurring)
        for table, reader in enumerate(self._readers):
            for batch in reader.batches():
                bar.update(job.add(batch, table))
                if misjudged := job.misjudged():
                    spool.seek(0)
                    bar.reset()
                    return self.read(spool, bar, [*recurring, *misjudged])
        return job

    def reading(self) -> dict[str, Any]:
        """What reading new rows in the same way takes."""
        said = ("missing", "not_missing", "date_format", "text", "encoding")
        found = {"header": self._first.has_header, "layout": self._first.names.all}
        return {name: getattr(self._options, name) for name in said} | found
