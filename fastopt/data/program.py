"""Programs that make features from a row's stored cells, as it is read.

A register is a number that names a column of float64s: first the cells, then each step's result.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastopt.data._convert import converted
from fastopt.data._gather import Source
from fastopt.data._order import Order
from fastopt.data._program import KINDS, Program


class Step(NamedTuple):
    kind: str
    a: int
    b: int
    numbers: tuple[float, float, float]
    table: np.ndarray | None = None
    times: int = 0


class Builder:
    """Each method adds a step and returns its register."""

    def __init__(self, cells: int) -> None:
        self.cells, self._steps = cells, list[Step]()

    def _add(self, kind: str, a: int, *numbers: float, b: int | None = None, **more: Any) -> int:
        p, q, r = *numbers, *(0.0,) * (3 - len(numbers))
        self._steps.append(Step(kind, a, a if b is None else b, (p, q, r), **more))
        return self.cells + len(self._steps) - 1

    def mix(self, a: int, p: float = 1, b: int | None = None, q: float = 0, r: float = 0) -> int:
        """a·p + b·q + r"""
        return self._add("mix", a, p, q, r, b=b)

    def scale(self, a: int, center: float, factor: float, limit: float = math.inf) -> int:
        """(a − center)·factor, kept within ±limit. NaN gives 0."""
        return self._add("scale", a, center, factor, limit)

    def squash(self, a: int, center: float, factor: float, limit: float) -> int:
        """As `scale`, but it bends smoothly towards the limit."""
        return self._add("squash", a, center, factor, limit)

    def missing(self, a: int) -> int:
        return self._add("missing", a)

    def where(self, b: int, low: float, high: float, then: float, otherwise: int) -> int:
        """The number `then` if b is from low to high."""
        return self._add("where", otherwise, low, high, then, b=b)

    def constant(self, value: float) -> int:
        return self.mix(self.missing(0), 0, r=value)

    def floor(self, a: int, unit: float) -> int:
        """How many whole units a holds."""
        return self._add("floor", a, unit)

    def wave(self, a: int, period: float, turns: float = 0) -> int:
        """sin(2π·(a/period + turns)). NaN gives 0."""
        return self._add("wave", a, period, turns)

    def rank(self, a: int, rising: np.ndarray) -> int:
        """How many of these values lie below a. NaN stays."""
        return self._add("rank", a, table=rising)

    def find(self, a: int, rising: np.ndarray) -> int:
        """The place of a among these whole numbers, from 1, or else 0."""
        return self._add("find", a, table=rising)

    def lookup(self, a: int, table: np.ndarray, otherwise: float = 0) -> int:
        return self._add("lookup", a, otherwise, table=table)

    def words(self, first: int, count: int, stride: int, offset: int, table: np.ndarray) -> int:
        """Σ table[(cell·stride + offset) mod its length], over `count` cells or up to a 0."""
        return self._add("words", first, stride, b=offset, table=table, times=count)

    def draw(self, salt: int) -> int:
        """From 0 up to 1, by a hash of the row's number."""
        return self._add("draw", 0, times=salt)

    def program(self, outputs: Sequence[int]) -> Program:
        """Of only the steps that these registers need."""
        needed = set(outputs)
        for register in range(self.cells + len(self._steps) - 1, self.cells - 1, -1):
            if register in needed:
                needed.update(self._steps[register - self.cells][1:3])
        kept = sorted(register for register in needed if register >= self.cells)
        places = {old: new for new, old in enumerate(kept, self.cells)}
        steps, numbers, tables, end = [], [], [np.zeros(0)], 0
        for step in (self._steps[register - self.cells] for register in kept):
            length = 0 if step.table is None else step.table.size
            a, b = places.get(step.a, step.a), places.get(step.b, step.b)
            steps.append((KINDS[step.kind], a, b, step.times, end, length))
            numbers.append(step.numbers)
            tables += [] if step.table is None else [step.table.ravel()]
            end += length
        parts = {"cells": self.cells, "steps": steps, "numbers": numbers}
        listed = [places.get(register, register) for register in outputs]
        return Program(parts | {"tables": np.concatenate(tables), "outputs": listed})


def results(
    program: Program, cells: np.ndarray, rows: np.ndarray | None = None, dtype: Any = np.float64
) -> np.ndarray:
    """Of all the rows of an array, or of some."""
    order = Order(len(cells))
    if rows is not None:
        order.use_table(0, rows)
    source = Source(cells, program=program, dtype=dtype)
    return converted(source, order, 0, len(cells) if rows is None else len(rows))
