"""The features that a converted dataset gives a model of the user's own. None uses the target."""

import math
from collections.abc import Sequence

import numpy as np

from fastopt.data._program import Program
from fastopt.data.program import Builder
from fastopt.tables.encode.cells import Column, distance_of, value_of
from fastopt.tables.read.spelling import TEXT

PERIODS = {"time of year": 365.2425 * 86400, "day of week": 7 * 86400, "time of day": 86400}
SIGNATURE, WORD_SUMS = 8, 32  # features
_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19
_SIGNS = 8191


def width_of(column: Column) -> int:
    if column["kind"] == TEXT:
        own = len(column["one_hot"]) + column["summaries"].shape[1] + column.get("signature", 0)
        return own + WORD_SUMS * bool(column.get("words"))
    return bool(column["spread"]) + column["flag_missing"] + 2 * len(column["periods"])


def waves_of(builder: Builder, seconds: int, periods: Sequence[str]) -> list[int]:
    return [builder.wave(seconds, PERIODS[name], turns) for name in periods for turns in (0, 0.25)]


def _of_text(builder: Builder, column: Column, zero: int) -> list[int]:
    code = column["cell"]
    made = [builder.where(code, hot, hot, 1, zero) for hot in column["one_hot"].tolist()]
    made += [builder.lookup(code, summary) for summary in column["summaries"].T]
    # Waves whose lengths have no common measure give each code a pattern of its own.
    made += [builder.wave(code, prime**-0.5) for prime in _PRIMES[: column.get("signature", 0)]]
    if slots := column["words"]:
        signs = np.random.default_rng(0).choice([-2.0, 2.0], _SIGNS) / math.sqrt(slots)
        offsets = map(builder.constant, range(WORD_SUMS))
        made += [builder.words(code + 1, slots, WORD_SUMS, offset, signs) for offset in offsets]
    return made


def _of_number(builder: Builder, column: Column) -> list[int]:
    distance, made = distance_of(builder, column), []
    if column["spread"]:
        center, limit = column["center"] - column["origin"], column.get("limit", math.inf)
        made.append(builder.scale(distance, center, 1 / column["spread"], limit))
    if column["periods"]:
        made += waves_of(builder, value_of(builder, column), column["periods"])
    return [*made, builder.missing(distance)] if column["flag_missing"] else made


def expansion_of(columns: Sequence[Column], cells: int) -> Program:
    builder, outputs = Builder(cells), []
    zero = builder.constant(0)
    for column in columns:
        is_text = column["kind"] == TEXT
        outputs += _of_text(builder, column, zero) if is_text else _of_number(builder, column)
    return builder.program(outputs)
