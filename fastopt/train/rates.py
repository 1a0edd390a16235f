"""What a checkpoint remembers of a run's learning rates, so that no others pass for them.

A number or one of our schedules is known by its description. Any other function is known by the
rates that it gave, which are asked of it again on resuming.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastopt.optim.optimizer import Optimizer
from fastopt.schedules import CURVES

_OPAQUE = "a function"
_REPLAYED_STEPS = 1 << 16

# The steps during which the same numbers and schedules were in force.
Span = dict[str, Any]


def describe(source: Any) -> Any:
    """One of our schedules is a list: its name, then its arguments."""
    for name, curve in CURVES.items() if isinstance(source, partial) else ():
        if source.func is curve:
            return [name, *map(describe, source.args)]
    return _OPAQUE if callable(source) else source


def _rebuilt(described: Any) -> Any:
    if isinstance(described, list):
        return partial(CURVES[described[0]], *map(_rebuilt, described[1:]))
    return described


def _shown(described: Any) -> str:
    if isinstance(described, list):
        return f"{described[0]}({', '.join(map(_shown, described[1:]))})"
    return str(described)


def _is_opaque(described: Any) -> bool:
    return any(map(_is_opaque, described)) if isinstance(described, list) else described == _OPAQUE


def _digest(rates: np.ndarray, start: int) -> int:
    """A sum, so that it does not depend on how the steps were cut into calls."""
    # float32 forgives the last bits, in which machines' mathematical libraries differ.
    bits = rates.astype(np.float32).view(np.uint32).ravel().astype(np.uint64)
    first = start * rates.shape[1]
    mixed = (np.arange(first, first + rates.size, dtype=np.uint64) << np.uint64(32)) ^ bits
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return int(mixed.sum())


def difference_from(optimizer: Optimizer, span: Span) -> str | None:
    for was, given in zip(span["sources"], map(describe, optimizer.rate_sources), strict=True):
        if was != given:
            return f"its lr is {_shown(was)}, not {_shown(given)}"
    starts = (
        range(span["start"], span["stop"], _REPLAYED_STEPS) if _is_opaque(span["sources"]) else ()
    )
    parts = (optimizer.rates(min(_REPLAYED_STEPS, span["stop"] - at), at) for at in starts)
    if sum(map(_digest, parts, starts)) % 2**64 != span["digest"]:
        return "its lr is a function that gave other rates for the steps already taken"
    return None


class RateLog:
    """The run's first span and, once a callback has set a rate, its latest."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.spans: list[Span] = []
        self.sources: list[Any] | None = None
        self.notice()

    def notice(self) -> None:
        """Call this before taking rates, and before saving."""
        if self._optimizer.rate_sources != self.sources:
            self.sources, steps = self._optimizer.rate_sources, self._optimizer.steps
            sources = list(map(describe, self.sources))
            self.spans[1:] = [{"sources": sources, "start": steps, "stop": steps, "digest": 0}]

    def resume(self, spans: Sequence[Span]) -> None:
        """Once the optimizer is as it was at the save. With no spans, a new one starts there."""
        self.sources = self._optimizer.rate_sources if spans else None
        self.spans = list(spans) or self.spans
        self.notice()

    def add(self, rates: np.ndarray) -> None:
        """Of the steps just taken."""
        span = self.spans[-1]
        if _is_opaque(span["sources"]):
            span["digest"] = (span["digest"] + _digest(rates, span["stop"])) % 2**64
        span["stop"] += len(rates)
        span["last"] = rates[-1].tolist() if len(rates) else span.get("last")


def sources_to_resume(optimizer: Optimizer, spans: Sequence[Span]) -> list[Any]:
    """What was in force at the save. A ValueError says how this optimizer's rates differ."""
    first, last, given = spans[0], spans[-1], optimizer.rate_sources
    # An optimizer that has steps has the latest rates, and only the caller has a later function.
    may_be_latest = optimizer.steps > first["start"] or _is_opaque(last["sources"])
    if may_be_latest and last is not first and not difference_from(optimizer, last):
        return given
    if difference := difference_from(optimizer, first):
        raise ValueError(difference)
    pairs = zip(last["sources"], given, strict=True)
    restored = [source if _is_opaque(saved) else _rebuilt(saved) for saved, source in pairs]
    optimizer.rate_sources = restored
    try:
        if last is not first and difference_from(optimizer, last):
            raise ValueError("its lr is a function that a callback set, which must be given as lr")
    finally:
        optimizer.rate_sources = given
    return restored
