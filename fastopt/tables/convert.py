"""`convert`: tables to a dataset folder, parsing each file once, in bounded memory."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fastopt.data.dataset import Dataset
from fastopt.data.folder import check_target, publishing, stems_for, write_folder
from fastopt.support.atomic import replacing
from fastopt.tables.apply import Encoder, labelled_chunks
from fastopt.tables.encode.plan import Plan
from fastopt.tables.read.options import ReadOptions, as_list


def convert(
    tables: Any,
    folder: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    task: str | None = None,
    weight: str | None = None,
    like: Any = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **reading: Any,
) -> Dataset:
    """Turn a table into a stored dataset. Its `metadata["report"]` says what became of each
    column.

    Args:
        tables: CSV or TSV files (which may be gzipped), Parquet files, a folder of them, or a data
            frame.
        folder: Where to store it.
        target: The column to predict.
        drop: Columns to leave out.
        text: Columns to read as categories, whatever they look like.
        task: "classification" or "regression". By default the target decides.
        weight: A column of sample weights.
        like: A converted dataset or its model, whose encoding is used in place of a new one.
        overwrite: Replace the dataset in a folder that is not empty.
        progress: Show a bar. By default, only on a terminal.
        **reading: `missing`, `not_missing`, `decimal`, `date_format`, `encoding` and `header`, for
            when a message asks for them.
    """
    check_target(Path(folder), overwrite)
    if like is not None:
        if getattr(like, "encoding", None) is None:
            raise ValueError("like must be a converted dataset, or a model trained on one")
        counts: dict[str, Any] = {"rows_without_target": 0}  # complete once the chunks are written
        encoding = like.encoding
        chunks = labelled_chunks(
            Encoder(encoding), tables, reading | {"text": text}, counts, weight
        )
        write_folder(folder, chunks, overwrite, counts, encoding, cells="cells" in encoding)
        return Dataset.open(folder)
    if target is None:
        raise TypeError("convert needs the name of the target column")

    options = ReadOptions(text=text, **reading)
    plan = Plan(tables, str(target), as_list(drop), task, options, weight)
    return carry_out(plan, folder, overwrite, progress)


def carry_out(
    plan: Plan,
    folder: str | os.PathLike[str],
    overwrite: bool = False,
    progress: bool | None = None,
) -> Dataset:
    hidden, stems = (
        None if progress is None else not progress,
        stems_for(2 + bool(plan.weight), cells=True),
    )
    with publishing(Path(folder), stems, overwrite) as (paths, manifest), ExitStack() as stack:
        files = [stack.enter_context(replacing(path)) for path in paths]
        with tqdm(desc="reading", unit=" rows", unit_scale=True, disable=hidden) as bar:
            conversion = plan.read(files, bar)
        manifest["encoding"] = conversion.finish(plan.reading())
        report = conversion.report() | plan.left_out
        metadata = {"report": report, "rows_without_target": conversion.unlabelled}
        manifest |= {"rows": conversion.rows, "cells": True, "metadata": metadata}
    return Dataset.open(folder)
