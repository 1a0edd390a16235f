"""From what a user names to the tables that it stands for, in order."""

import glob
import os
import re
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastopt.tables.read.delimited import DelimitedFile
from fastopt.tables.read.lines import COMPRESSIONS
from fastopt.tables.read.options import ReadOptions
from fastopt.tables.read.table import Table, Wanted
from fastopt.tables.read.typed import Frame, ParquetFile

_PARQUET = (".parquet", ".pq")
_ENDINGS = (
    *(text + packed for text in (".csv", ".tsv") for packed in ("", *COMPRESSIONS)),
    *_PARQUET,
)
_OTHER_FORMATS = (".xls", ".xlsx", ".zip", ".json", ".jsonl", ".npy")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    """A path or a data frame, and the columns that its folders give it."""

    table: Any
    partitions: dict[str, str | None]


def _natural(path: str) -> Any:
    """So that part-2 comes before part-10."""
    parts = [re.split(r"([0-9]+)", part) for part in PurePath(path).parts]
    return [[int(run) if at % 2 else run for at, run in enumerate(runs)] for runs in parts], path


def _partitions(path: str, depth: int) -> dict[str, str | None]:
    """From the folders named key=value that lie more than `depth` folders down."""
    pairs = [folder.partition("=") for folder in PurePath(path).parts[depth:-1]]
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }


def _is_unfinished(path: str, depth: int) -> bool:
    """Spark and its kin keep their own files in folders such as _temporary."""
    return any(name[0] == "_" and "=" not in name for name in PurePath(path).parts[depth:-1])


def expand(given: Any) -> list[Found]:
    """From a file, a folder, a pattern or a list of them. A data frame stands for itself."""
    if isinstance(given, list | tuple):
        return [found for each in given for found in expand(each)]
    if not isinstance(given, str | os.PathLike):
        return [Found(given, {})]
    path = os.fspath(given)
    if os.path.isfile(path):
        return [Found(path, {})]
    if os.path.isdir(path):
        below = glob.glob(os.path.join(glob.escape(path), "**"), recursive=True)
        depth = len(PurePath(path).parts)
        files = [n for n in below if n.lower().endswith(_ENDINGS) and not _is_unfinished(n, depth)]
    else:
        files = glob.glob(path, recursive=True)
        depth = len(list(takewhile(lambda part: glob.escape(part) == part, PurePath(path).parts)))
    if not (files := sorted(filter(os.path.isfile, files), key=_natural)):
        raise FileNotFoundError(f"there is no CSV or Parquet file at {given}")
    once = {os.path.realpath(file): file for file in reversed(files)}  # a link is no second table
    return [Found(file, _partitions(file, depth)) for file in sorted(once.values(), key=_natural)]


def _open(found: Found, wanted: Wanted, options: ReadOptions) -> Table:
    table, partitions = found
    if not isinstance(table, str):
        return Frame(table, wanted)
    if table.lower().endswith(_OTHER_FORMATS):
        raise ValueError(f"cannot read {table}: save the table as CSV or Parquet")
    if table.lower().endswith(_PARQUET):
        return ParquetFile(table, wanted, partitions)
    return DelimitedFile(table, wanted, partitions, options)


def open_all(given: Any, wanted: Wanted, options: ReadOptions) -> list[Table]:
    """Every header is checked before any file is read through."""
    sources = [_open(found, wanted, options) for found in expand(given)]
    if not sources:
        raise ValueError("no table was given")
    return sources
