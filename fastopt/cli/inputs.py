"""A command's options, as the library's arguments."""

import csv
import sys
from argparse import Namespace
from typing import Any, TextIO

TRAINING = "effort hidden activation epochs schedule decay_rate warmup weight_decay seed"


def reading_options(args: Namespace) -> dict[str, Any]:
    names = "missing", "not_missing", "decimal", "date_format", "encoding", "header"
    return {name: getattr(args, name) for name in names}


def column_names(given: list[str]) -> list[str]:
    """Separated by commas. A name that holds one goes in double quotes, as in a CSV file."""
    return [name for names in csv.reader(given) for name in names]


def table_options(args: Namespace) -> dict[str, Any]:
    lists = {name: column_names(getattr(args, name)) for name in ("drop", "text")}
    return {"task": args.task, "weight": args.weight, **lists}


def chosen(args: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names.split()}


def log_of(args: Namespace) -> TextIO:
    """With --json, standard output holds the JSON alone."""
    return sys.stderr if args.json else sys.stdout
