"""What a checkpoint remembers of a run's learning rates, so that no others pass for them.

A number or one of our schedules is known by its description. Any other function is known by the
rates that it gave, which are asked of it again on resuming.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastopt import schedules
from fastopt.optimizer import Optimizer

_OPAQUE = "a function"
_REPLAYED_STEPS = 1 << 16

# The steps during which the same numbers and schedules were in force.
Span = dict[str, Any]


def describe(source: Any) -> Any:
    if isinstance(source, partial) and getattr(source.func, "__module__", "") == schedules.__name__:
        name = source.func.__name__.lstrip("_")
        return f"{name}({', '.join(str(describe(argument)) for argument in source.args)})"
    return _OPAQUE if callable(source) else source


def _digest(rates: np.ndarray, start: int) -> int:
    """A sum, so that it does not depend on how the steps were cut into calls."""
    # float32 forgives the last bits, in which machines' mathematical libraries differ.
    bits = rates.astype(np.float32).view(np.uint32).ravel().astype(np.uint64)
    first = start * rates.shape[1]
    mixed = (np.arange(first, first + rates.size, dtype=np.uint64) << np.uint64(32)) ^ bits
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return int(mixed.sum())


def _is_opaque(span: Span) -> bool:
    return any(_OPAQUE in str(source) for source in span["sources"])


def _is_scheduled(span: Span) -> bool:
    return any(isinstance(source, str) for source in span["sources"])


def _gives(optimizer: Optimizer, span: Span) -> bool:
    if list(map(describe, optimizer.rate_sources)) != span["sources"]:
        return False
    starts = range(span["start"], span["stop"], _REPLAYED_STEPS) if _is_opaque(span) else ()
    parts = (optimizer.rates(min(_REPLAYED_STEPS, span["stop"] - at), at) for at in starts)
    return sum(map(_digest, parts, starts)) % 2**64 == span["digest"]


class RateLog:
    """The run's first span and, once a callback has set a rate, its latest."""

    def __init__(self, optimizer: Optimizer, spans: Sequence[Span] = ()) -> None:
        self._optimizer, self.spans = optimizer, list(spans)
        self._sources = optimizer.rate_sources if spans else None
        self.notice()

    def notice(self) -> None:
        """Call this before taking rates, and before saving."""
        if self._optimizer.rate_sources != self._sources:
            self._sources, steps = self._optimizer.rate_sources, self._optimizer.steps
            sources = list(map(describe, self._sources))
            self.spans[1:] = [{"sources": sources, "start": steps, "stop": steps, "digest": 0}]

    def add(self, rates: np.ndarray) -> None:
        """Of the steps just taken."""
        span = self.spans[-1]
        if _is_opaque(span):
            span["digest"] = (span["digest"] + _digest(rates, span["stop"])) % 2**64
        span["stop"] += len(rates)


def sources_to_resume(optimizer: Optimizer, spans: Sequence[Span]) -> list[Any]:
    """What was in force at the save. A ValueError says how this optimizer's rates differ."""
    first, last, given = spans[0], spans[-1], optimizer.rate_sources
    untouched = optimizer.steps <= first["start"]
    if _gives(optimizer, last) and (last is first or not untouched or _is_scheduled(last)):
        return given
    # An optimizer that is ahead of the save is the run's own, and its callback has gone on too.
    behind = untouched or optimizer.steps < last["stop"]
    if not (optimizer.steps > last["stop"] or (behind and _gives(optimizer, first))):
        was = (first if untouched else last)["sources"]
        pairs = [pair for pair in zip(was, map(describe, given), strict=True) if pair[0] != pair[1]]
        raise ValueError(
            "its lr is {}, not {}".format(*pairs[0]) if pairs else "its lr is another function"
        )
    pairs = zip(last["sources"], given, strict=True)  # type: ignore[assignment]
    restored = [source if isinstance(saved, str) else saved for saved, source in pairs]
    optimizer.rate_sources = restored
    try:
        if not _gives(optimizer, last):
            raise ValueError(
                "its lr is a schedule that a callback set, and that must be given again"
            )
    finally:
        optimizer.rate_sources = given
    return restored
