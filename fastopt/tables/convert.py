"""`convert`: tables to a dataset folder, parsing each file once, in bounded memory."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fastopt.data.dataset import Dataset
from fastopt.data.folder import check_target
from fastopt.tables.apply import labelled_chunks
from fastopt.tables.encode.plan import Plan
from fastopt.tables.encode.target import CLASSIFICATION, REGRESSION
from fastopt.tables.read.options import ReadOptions, as_list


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

    options = ReadOptions(text=text, **reading)
    return carry_out(
        Plan(tables, str(target), as_list(drop), task, options), folder, overwrite, progress
    )


def carry_out(
    plan: Plan,
    folder: str | os.PathLike[str],
    overwrite: bool = False,
    progress: bool | None = None,
) -> Dataset:
    nearest = next(
        parent for parent in (Path(folder), *Path(folder).resolve().parents) if parent.is_dir()
    )
    bar: dict[str, Any] = {"unit": " rows", "unit_scale": True}
    bar["disable"] = None if progress is None else not progress
    # Beside the output, because the system's temporary folder may be in memory.
    with tempfile.TemporaryFile(dir=nearest) as spool:
        with tqdm(desc="reading", **bar) as reading_bar:
            conversion = plan.read(spool, reading_bar)
        encoding = conversion.finish(plan.reading())
        metadata = {
            "report": conversion.report() | plan.left_out,
            "rows_without_target": conversion.unlabelled,
        }
        with tqdm(desc="writing", total=conversion.rows, **bar) as writing_bar:
            chunks = conversion.chunks(writing_bar.update)
            return Dataset.write(
                folder, chunks, overwrite=overwrite, metadata=metadata, encoding=encoding
            )
