"""What can be read off one column of a stored row. A quantity is [the column's name, a part]."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.data.program import Builder, results
from fastopt.tables.encode.cells import Column, value_of
from fastopt.tables.read.spelling import NUMBER

Quantity = Sequence[str]
VALUE, DAY, WEEKDAY, CLOCK, GAPS = "value", "day", "weekday", "time of day", "gaps"
DAY_SECONDS = 86400


class Layout:
    """The columns of stored rows. Those of a plain array are numbers, named from "0"."""

    def __init__(self, encoding: Mapping[str, Any] | None, width: int) -> None:
        self.width = width
        listed: Sequence[Column] = (
            encoding["columns"]
            if encoding and "cells" in encoding
            else [
                {"name": str(at), "kind": NUMBER, "cell": at, "origin": 0.0, "fine": False}
                for at in range(width)
            ]
        )
        self.columns = {column["name"]: column for column in listed}

    def values(
        self, quantities: Sequence[Quantity], cells: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """(quantities, rows)"""
        registers = Registers(self)
        program = registers.builder.program(list(map(registers.of, quantities)))
        return np.ascontiguousarray(results(program, cells, rows).T)


class Registers:
    """Works out each quantity once."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.builder = layout, Builder(layout.width)
        self._known: dict[tuple[str, ...], int] = {}

    def of(self, quantity: Quantity) -> int:
        if (key := tuple(quantity)) not in self._known:
            self._known[key] = self._work_out(*quantity)
        return self._known[key]

    def _work_out(self, name: str, part: str) -> int:
        builder = self.builder
        if part == VALUE:
            return value_of(builder, self.layout.columns[name])
        if part == GAPS:  # of a text
            return builder.where(code := self.of((name, VALUE)), 1, math.inf, 1, code)
        if part == DAY:
            return builder.floor(self.of((name, VALUE)), DAY_SECONDS)
        whole, unit = (
            (self.of((name, DAY)), 7) if part == WEEKDAY else (self.of((name, VALUE)), DAY_SECONDS)
        )
        return builder.mix(whole, 1, builder.floor(whole, unit), -unit)

    def hide(self, quantity: Quantity, flag: int) -> None:
        """From now on it reads as missing in the rows whose flag is 1."""
        self._known[tuple(quantity)] = self.builder.where(flag, 1, 1, math.nan, self.of(quantity))


def are_whole(values: np.ndarray) -> bool:
    """Or missing. The first few settle it for most columns."""
    return not any((np.floor(part) < part).any() for part in (values[:256], values))
