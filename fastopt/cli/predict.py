"""`fastopt predict`"""

import itertools
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

import fastopt as fo
from fastopt.cli.inputs import check_output, reading_options
from fastopt.support.atomic import replacing
from fastopt.support.extras import needs_extra
from fastopt.tables.apply import feature_chunks
from fastopt.tables.predict import classes_of
from fastopt.tables.read.files import expand

with needs_extra("cli", "tables"):
    import pyarrow as pa
    from pyarrow import csv, parquet


def run(args: Namespace) -> None:
    model = fo.MLP.load(args.model)
    if args.out and args.out.suffix.lower() not in ("", ".csv", ".tsv", ".txt", ".parquet", ".pq"):
        raise ValueError(
            f"cannot write {args.out}: predictions are written as .csv, .tsv or .parquet"
        )
    as_parquet = args.out is not None and args.out.suffix.lower() in (".parquet", ".pq")
    chunks = _features(model, args)
    first = next(chunks, np.empty((0, model.sizes[0])))  # so that a bad table prints nothing
    tables = (_predictions(model, X, as_parquet) for X in itertools.chain([first], chunks))
    head, rows = next(tables), 0
    with replacing(args.out) if args.out else nullcontext(sys.stdout.buffer) as file:
        kind = parquet.ParquetWriter if as_parquet else csv.CSVWriter
        tabs = args.out is not None and args.out.suffix.lower() == ".tsv"
        options = {"write_options": csv.WriteOptions(delimiter="\t")} if tabs else {}
        with kind(file, head.schema, **options) as writer:
            for table in itertools.chain([head], tables):
                writer.write_table(table)
                rows += table.num_rows
    if args.out:
        print(f"Wrote {rows:,} predictions to {args.out}")


def _features(model: fo.MLP, args: Namespace) -> Iterator[np.ndarray]:
    if args.out:
        check_output(args.out, [args.model, *(found.table for found in expand(args.tables))])
    if all(path.endswith(".npy") for path in args.tables):
        return (X for path in args.tables for (X,) in fo.Dataset(path).chunks())
    if model.encoding is None:
        raise ValueError(
            f"{args.model} was not trained on a table: give it a .npy file of features"
        )
    return feature_chunks(model.encoding, args.tables, reading_options(args) | {"text": args.text})


def _inert(label: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(label, str) and re.match(r"[=+\-@\t\r].", label, re.DOTALL)
    return f"'{label}" if risky and not re.fullmatch(r"[-+][\d.]+", label) else label


def _predictions(model: fo.MLP, X: np.ndarray, exact: bool) -> Any:
    if not classes_of(model):
        values = model.predict(X)
        if values.ndim == 1:
            return pa.table({"prediction": values})
        return pa.table({f"prediction_{at}": column for at, column in enumerate(values.T)})
    probabilities = model.predict_proba(X)
    classes = (
        model.encoding["target"]["classes"] if model.encoding else range(probabilities.shape[1])
    )
    labels = pa.array([label if exact else _inert(label) for label in classes])
    columns = {f"probability_{label}": p for label, p in zip(classes, probabilities.T, strict=True)}
    return pa.table({"prediction": labels.take(probabilities.argmax(axis=1))} | columns)
