"""A table's cells, and the programs that make features of them, as ONNX nodes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastopt.data._program import KINDS, Program
from fastopt.tables.apply import Encoder
from fastopt.tables.encode.cells import Column
from fastopt.tables.encode.vocabulary import MISSING_CODE, UNKNOWN_CODE, is_digest
from fastopt.tables.export.graph import Graph
from fastopt.tables.read.options import ReadOptions
from fastopt.tables.read.spelling import NUMBER, TEXT

_NAMES = {number: name for name, number in KINDS.items()}


def _code(g: Graph, encoder: Encoder, column: Column, options: ReadOptions) -> str:
    codes = encoder.texts[name := column["name"]].codes
    if column["words"] or any(map(is_digest, codes)):
        raise ValueError(
            f"the column {name!r} is free text, which ONNX cannot split and hash: "
            "train without it, or predict with fastopt"
        )
    table = dict.fromkeys(["", *options.markers, *options.missing], MISSING_CODE) | codes
    return g.encode(
        g.input(name, object), "strings", list(table), list(table.values()), UNKNOWN_CODE
    )


def cells_from_columns(g: Graph, encoder: Encoder) -> dict[int, str]:
    """An input for each column. Numbers are rounded to cells as they were in training."""
    stored, cells = encoder.encoding["reading"], {}
    options = ReadOptions(stored["missing"], stored.get("not_missing", ()))
    for column in encoder.columns:
        at = column["cell"]
        if column["kind"] == TEXT:
            cells[at] = _code(g, encoder, column, options)
            continue
        value = g.input(column["name"], float)
        for code in options.missing_numbers if column["kind"] == NUMBER else ():
            value = g("Where", g("Equal", value, code), math.nan, value)
        rest = g("Sub", value, float(column["origin"]))
        for cell in range(at, at + 1 + column["fine"]):
            cells[cell] = g.cast(g.cast(rest, np.float32), float)
            rest = g("Sub", rest, cells[cell]) if column["fine"] and cell == at else rest
    return cells


def _or_zero(g: Graph, value: str) -> str:
    return g("Where", g("IsNaN", value), 0, value)


def _between(g: Graph, value: str, low: float, high: float) -> str:
    return g("And", g("GreaterOrEqual", value, low), g("LessOrEqual", value, high))


def _step(g: Graph, kind: str, a: str, b: str, numbers: list[float], table: np.ndarray) -> str:
    p, q, r = numbers
    if kind == "mix":
        return g("Add", g("Add", g("Mul", a, p), g("Mul", b, q)), r)
    if kind in ("scale", "squash"):
        x = _or_zero(g, g("Mul", g("Sub", a, p), q))
        if kind == "scale":
            return g("Max", g("Min", x, r), -r)
        return g("Div", g("Mul", x, r), g("Sqrt", g("Add", g("Mul", x, x), r * r)))
    if kind == "missing":
        return g.cast(g("IsNaN", a), float)
    if kind == "where":
        return g("Where", _between(g, b, p, q), r, a)
    if kind == "floor":
        return g("Floor", g("Div", a, p))
    if kind == "wave":
        turns = g("Sub", x := g("Div", a, p), g("Floor", x))
        return _or_zero(g, g("Sin", g("Mul", g("Add", turns, q), 2 * math.pi)))
    if kind == "rank":
        below = g.cast(g("Greater", g.column(a), table), float)
        return g("Where", g("IsNaN", a), a, g("ReduceSum", below, np.array([1]), keepdims=0))
    if kind == "find":
        # A value that is no whole number, or no int64, becomes one that the table lacks.
        whole = g("And", g("Equal", g("Floor", a), a), _between(g, a, -(2.0**62), 2.0**62))
        keys = [int(value) for value in table if abs(value) <= 2**62]
        if len(keys) < len(table):
            raise ValueError(
                "a column has ids beyond 2⁶², which ONNX cannot match: give it as text"
            )
        value = g.cast(g("Where", whole, a, -1.5 * 2**62), np.int64)
        return g.encode(value, "int64s", [2**63 - 1, *keys], range(len(keys) + 1), 0)
    assert kind == "lookup", kind
    inside = g("And", g("GreaterOrEqual", a, 0), g("Less", a, len(table)))
    return g("Gather", np.append(table, p), g.cast(g("Where", inside, a, len(table)), np.int64))


def results(g: Graph, program: Program, cells: Mapping[int, str]) -> list[str]:
    """A float64 for each row, for each of the program's outputs."""
    arrays: Any = program.arrays
    registers, tables = dict(cells), arrays["tables"]
    # A constant is made from cell 0, whatever that holds, and its column may not be an input.
    registers.setdefault(0, next(iter(cells.values())))
    steps = zip(arrays["steps"].tolist(), arrays["numbers"].tolist(), strict=True)
    for at, ((kind, a, b, _, start, length), numbers) in enumerate(steps, arrays["cells"]):
        table = tables[start : start + length]
        registers[at] = _step(g, _NAMES[kind], registers[a], registers[b], numbers, table)
    return [registers[at] for at in arrays["outputs"].tolist()]
