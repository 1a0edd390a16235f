"""Exchanges the changes of tables, and of their optimizer state, by the rows that were touched."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastopt.optim.averages import catch_up_rows
from fastopt.optim.optimizer import Group
from fastopt.train.ranks._rows import land_rows, put_rows, spread, take_changes
from fastopt.train.ranks.gloo import GlooTeam

_MOST_GAIN = 1.75  # from 2 on, a row that each rank had already put right would swing ever wider


class Place(NamedTuple):
    """Of a parameter, in its optimizer."""

    group: Group
    at: int

    @property
    def param(self) -> np.ndarray:
        return self.group.params[self.at]


class TableChanges:
    """Its rounds go as those of `DenseChanges`. Rows are numbered through all the tables."""

    def __init__(self, team: GlooTeam, places: Sequence[Place], dtype: np.dtype, gain: float):
        self._team, self._places, self._dtype = team, places, dtype
        self._tables, self._gain = [place.param for place in places], min(gain, _MOST_GAIN)
        self._agreed = [table.copy() for table in self._tables]
        self._firsts = np.cumsum([0, *map(len, self._tables)])
        self._touches = np.zeros(self._firsts[-1], np.uint8)  # gradients since the row was sent
        self._sent_lately = np.zeros(self._firsts[-1], bool)  # since the last meeting
        self.touches = [self._touches[start:stop] for start, stop in pairwise(self._firsts)]

    def _by_table(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, np.searchsorted(rows, self._firsts[1:-1]))

    def _within_tables(self, rows: np.ndarray) -> list[np.ndarray]:
        return [own - first for own, first in zip(self._by_table(rows), self._firsts, strict=False)]

    def _message(self, rows: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        shapes = [(len(own), table.shape[1]) for own, table in zip(rows, self._tables, strict=True)]
        ends = np.cumsum([height * width for height, width in shapes])
        parts = np.split(values := np.empty(ends[-1], self._dtype), ends[:-1])
        return values, [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def send(self, least: int | None) -> int:
        """The rows that have had `least` gradients, or with None all since the last meeting."""
        if least is None:
            listed = np.flatnonzero(self._sent_lately | (self._touches > 0))
            self._sent_lately[listed] = False
        else:
            listed = np.flatnonzero(self._touches >= least)
            self._sent_lately[listed] = True
        self._touches[listed] = 0
        self._listed = listed.astype(np.int32 if len(self._touches) < 2**31 else np.int64)
        self._own = self._within_tables(listed)
        self._sent = self._message(self._own)[1]
        for each in zip(self._tables, self._agreed, self._own, self._sent, strict=True):
            take_changes(*each)
        return len(listed)

    def exchange(self, lengths: np.ndarray) -> None:
        listed = np.concatenate(self._team.lists(self._listed, lengths))
        rows, senders = np.unique(listed, return_counts=True)
        self._rows = self._within_tables(rows)
        self._senders = np.split(
            senders.astype(self._dtype), np.cumsum([*map(len, self._rows)])[:-1]
        )
        self._values, self._totals = self._message(self._rows)
        for sent, own, chosen, total in zip(
            self._sent, self._own, self._rows, self._totals, strict=True
        ):
            spread(sent, True, own, chosen, total)
        self._team.add_up(self._values)

    def land(self) -> None:
        for at, (place, rows) in enumerate(zip(self._places, self._rows, strict=True)):
            if place.group.variant.averages:
                catch_up_rows(
                    place.group.state, place.at, place.param, place.group.settings["ema"], rows
                )
            senders = self._senders[at]
            shares = np.minimum(np.sqrt(senders), self._gain) / senders
            change = rows, self._totals[at], shares, self._own[at], self._sent[at]
            land_rows(place.param, self._agreed[at], *change)

    def _slots(self) -> Iterator[list[np.ndarray | None]]:
        """For each name of a slot, every table's array, where that is of floats."""
        states = [
            dict(zip(p.group.state.slots, p.group.state.arrays, strict=True)) for p in self._places
        ]
        for name in dict.fromkeys(name for state in states for name in state):
            arrays = [
                s[name][p.at] if name in s else None
                for s, p in zip(states, self._places, strict=True)
            ]
            yield [
                a if self.averages(a, p) else None
                for a, p in zip(arrays, self._places, strict=True)
            ]

    @staticmethod
    def averages(slot: np.ndarray | None, place: Place) -> bool:
        """Whether `average_state` covers this array of a table's state."""
        return slot is not None and (slot.shape, slot.dtype) == (
            place.param.shape,
            place.param.dtype,
        )

    def average_state(self) -> None:
        """A job, after a meeting's round: a row takes the mean of the ranks that touched it."""
        for arrays in self._slots():
            parts = list(
                zip(arrays, self._own, self._rows, self._totals, self._senders, strict=True)
            )
            if any(array is not None for array in arrays):
                for array, own, rows, total, _ in parts:
                    if array is not None:
                        spread(array, False, own, rows, total)
                self._team.add_up(self._values)
                for array, _, rows, total, senders in parts:
                    if array is not None:
                        put_rows(array, rows, total, 1 / senders)

    def restamp(self) -> None:
        """Once the step counts agree, the averages of a meeting's rows stand at that step."""
        for (group, at), rows in zip(self._places, self._rows, strict=True):
            if group.variant.averages:
                group.state.track_rows(at)[rows] = group.state.counters[at]
