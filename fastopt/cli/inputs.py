"""The data that a command names, and checks on where it will write."""

import csv
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import fastopt as fo
from fastopt.data.folder import MANIFEST


def reading_options(args: Namespace) -> dict[str, Any]:
    names = "missing", "not_missing", "decimal", "date_format", "encoding", "header"
    return {name: getattr(args, name) for name in names}


def column_names(given: list[str]) -> list[str]:
    """Separated by commas. A name that holds one goes in double quotes, as in a CSV file."""
    return [name for names in csv.reader(given) for name in names]


def convert(
    args: Namespace,
    tables: list[str],
    folder: Path,
    out: TextIO,
    earlier: Any = None,
    **options: Any,
) -> fo.Dataset:
    """Convert, and say what became of each column."""
    lists: dict[str, Any] = {name: column_names(getattr(args, name)) for name in ("drop", "text")}
    if earlier:
        from fastopt.tables.convert import Plan, ReadOptions, carry_out

        reading = ReadOptions(text=lists["text"], **reading_options(args))
        data = carry_out(
            Plan(tables, args.target, lists["drop"], args.task, reading, earlier), folder
        )
    else:
        data = fo.convert(
            tables, folder, args.target, task=args.task, **lists, **reading_options(args), **options
        )
    report, target = data.metadata["report"], (data.encoding or {})["target"]
    width = min(max(map(len, [*report, target["name"]])), 32)
    for name, outcome in report.items():
        print(f"{name:<{width}}  {outcome}", file=out)
    classes = f", {len(target['classes'])} classes" if target["classes"] else ""
    print(f"{target['name']:<{width}}  target: {target['task']}{classes}", file=out)
    print(
        f"{len(data):,} rows of {data.sources[0].shape[0]} features; "
        f"{data.metadata['rows_without_target']:,} rows lacked a target and were left out",
        file=out,
    )
    if data.metadata["rows_without_target"] and target["kind"] == "text":
        print("If NA, null or the like is a class, keep it with --not-missing NA", file=out)
    return data


def log_of(args: Namespace) -> TextIO:
    """With --json, standard output holds the JSON alone."""
    return sys.stderr if args.json else sys.stdout


def _is_dataset(path: str) -> bool:
    return Path(path, MANIFEST).is_file()


def load(
    args: Namespace, scratch: Path, earlier: Any = None
) -> tuple[fo.Dataset, fo.Dataset | None]:
    """The data, and the validation data if it was given. Tables are converted into `scratch`."""
    for path in [*args.data, *filter(None, [args.validation])]:
        if not (os.path.exists(path) or any(mark in path for mark in "*?[")):
            raise FileNotFoundError(f"there is no file or folder {path}")
    if len(args.data) == 1 and _is_dataset(args.data[0]):
        data = fo.Dataset.open(args.data[0])
        stored = data.encoding["target"] if data.encoding else {"name": None, "task": args.task}
        if (
            args.drop
            or args.text
            or (args.missing and not args.validation)
            or args.target not in (None, stored["name"])
            or args.task not in (None, stored["task"])
        ):
            raise ValueError("a dataset's target and columns are fixed: convert the table again")
        if data.label_count not in (1, 2) or data.has_ids or not len(data):
            raise ValueError(
                f"{args.data[0]} must hold rows of features and targets, but is {data}"
            )
    elif args.target is None:
        raise ValueError(f"{args.data[0]} is not a dataset folder: for a table, give --target")
    else:
        data = convert(args, args.data, scratch / "data", log_of(args), earlier)
    if args.validation is None:
        return data, None
    if _is_dataset(args.validation):
        validation = fo.Dataset.open(args.validation)
        if (data.encoding or {}).get("id") != (validation.encoding or {}).get("id"):
            raise ValueError(f"{args.validation} is encoded differently: give its table instead")
        return data, validation
    if data.encoding is None:
        raise ValueError("the data was not made from a table, so --validation must be a dataset")
    return data, fo.convert(
        args.validation, scratch / "validation", like=data, **reading_options(args)
    )


def check_output(path: Path, inputs: Iterable[Any] = ()) -> None:
    """Fail now, and not after the work is done."""
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise FileExistsError(f"{path} is one of the inputs, so it cannot be the output")
