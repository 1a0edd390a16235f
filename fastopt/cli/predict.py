"""`fastopt predict`"""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

import fastopt as fo
from fastopt.cli.inputs import column_names, reading_options
from fastopt.models.mlp import network_of
from fastopt.support.atomic import replacing
from fastopt.support.extras import needs_extra
from fastopt.tables.passing import Taker, kept_columns
from fastopt.tables.predict import labels_of, ready
from fastopt.tables.prepare import encoder_of
from fastopt.tables.read.files import expand
from fastopt.tables.read.typed import is_string
from fastopt.tables.sources import check_output

with needs_extra("cli", "tables"):
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv, parquet


def run(args: Namespace) -> None:
    model = fo.MLP.load(args.model)
    if args.out and args.out.suffix.lower() not in ("", ".csv", ".tsv", ".txt", ".parquet", ".pq"):
        raise ValueError(
            f"cannot write {args.out}: predictions are written as .csv, .tsv or .parquet"
        )
    as_parquet = args.out is not None and args.out.suffix.lower() in (".parquet", ".pq")
    tables: Iterator[Any] = (_predictions(model, X, as_parquet) for X in _features(model, args))
    if names := list(dict.fromkeys(column_names(args.keep))):
        tables = _with_kept(model, args, names, tables, as_parquet)
    head, rows = next(tables), 0  # so that a bad table prints nothing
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


def _features(model: fo.MLP, args: Namespace) -> Iterator[Any]:
    if args.out:
        check_output(args.out, [args.model, *(found.table for found in expand(args.tables))])
    if all(path.endswith(".npy") for path in args.tables):
        yield from (X for path in args.tables for (X,) in fo.Dataset(path).chunks())
        return
    if model.encoding is None:
        raise ValueError(
            f"{args.model} was not trained on a table: give it a .npy file of features"
        )
    encoder = encoder_of(network := network_of(model))
    for cells, _ in encoder.batches(args.tables, reading_options(args) | {"text": args.text}):
        yield ready(network, cells)
    yield ready(network, np.empty((0, encoder.width), "f"))  # a table with no rows has a header


def _with_kept(
    model: fo.MLP, args: Namespace, names: list[str], tables: Iterator[Any], exact: bool
) -> Iterator[Any]:
    reading = reading_options(args) | {"text": args.text}
    taker = Taker(kept_columns(encoder_of(network_of(model)), args.tables, reading, names), names)
    for table in tables:
        if clash := set(names) & set(table.column_names):
            raise ValueError(f"--keep {clash.pop()} would make two columns of that name")
        kept = [column if exact else _inert(column) for column in taker.take(len(table)).columns]
        heads = names if exact else _inert(pa.array(names)).to_pylist()
        yield pa.table([*kept, *table.columns], [*heads, *table.column_names])


def _inert(values: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if not is_string(values.type):
        return values
    values = values.cast(pa.string())
    risky = pc.match_substring_regex(values, r"(?s)^[=+\-@\t\r].")
    risky = pc.and_not(risky, pc.match_substring_regex(values, r"^[-+][\d.]+([eE][-+]?\d+)?$"))
    return pc.if_else(risky, pc.binary_join_element_wise("'", values, ""), values)


def _predictions(model: fo.MLP, X: Any, exact: bool) -> Any:
    if not (classes := labels_of(network_of(model))):
        values = model.predict(X)
        if values.ndim == 1:
            return pa.table({"prediction": values})
        return pa.table({f"prediction_{at}": column for at, column in enumerate(values.T)})
    probabilities = model.predict_proba(X)
    labels = pa.array(classes) if exact else _inert(pa.array(classes))
    columns = {f"probability_{label}": p for label, p in zip(classes, probabilities.T, strict=True)}
    return pa.table({"prediction": labels.take(probabilities.argmax(axis=1))} | columns)
