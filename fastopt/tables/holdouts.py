"""Which rows are held out, to answer each question that a table poses."""

from typing import Any

import numpy as np

from fastopt.tables.features.quantities import VALUE, Layout, are_whole
from fastopt.tables.read.spelling import DATE, TEXT

SIMILAR, LATER, NEW = "similar rows", "later rows", "new ids"
SHARE = 0.1
_SIDE_SHARE = 0.05  # for new ids, unless training serves them
_MOST_SIMILAR = 100_000
_FEWEST_ROWS = 200  # for a question that nobody asked
_FEWEST_GROUPS = 50
_MOST_LOOKED_AT = 200


def find_time(layout: Layout, cells: np.ndarray) -> str | None:
    """The first column of dates that has several and few gaps."""
    for name, column in layout.columns.items():
        if column["kind"] == DATE and len(cells) >= _FEWEST_ROWS:
            (values,) = layout.values([(name, VALUE)], cells[:4096])
            if len(np.unique(values // 86400)) > 5 and np.isnan(values).mean() < 0.5:
                return name
    return None


def find_group(layout: Layout, cells: np.ndarray) -> str | None:
    """Of the columns whose values recur and look like ids, the one that has the most.

    Whole numbers look like ids if they are many, and about evenly common from end to end; or if
    the commonest are scattered among the others.
    """
    best: tuple[int, str | None] = _FEWEST_GROUPS - 1, None
    for name, column in list(layout.columns.items())[:_MOST_LOOKED_AT]:
        if column["kind"] == DATE or column.get("words") or len(cells) < _FEWEST_ROWS:
            continue
        if column["kind"] != TEXT and not are_whole(layout.values([(name, VALUE)], cells[:256])):
            continue
        (values,) = layout.values([(name, VALUE)], cells)
        counts = np.unique(values[values > 1], return_counts=True)[1]
        recurs = len(counts) > best[0] and counts.sum() > max(1.5 * len(counts), len(cells) / 2)
        if recurs and (column["kind"] == TEXT or _has_no_shape(counts)):
            best = len(counts), name
    return best[1]


def _has_no_shape(counts: np.ndarray) -> bool:
    """A quantity's values are about as common as their neighbours, and unlike distant ones."""
    logs = np.log(counts)
    parts = [part.mean() for part in np.array_split(logs, 8)]
    return len(counts) > 2 * _FEWEST_GROUPS and bool(np.var(parts) <= 0.1 * np.var(logs))


def _uniform(values: np.ndarray, seed: int) -> np.ndarray:
    key = (values + 0.0).view(np.uint64) + np.uint64(seed % 2**32)
    for _ in range(3):
        key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return key / 2.0**64


class Holdouts:
    """`masks` marks each question's rows in a shuffled sample. Training is for the `served` one.

    Later rows and new ids are told by their cells, so that `outside` finds them in any rows.
    """

    def __init__(
        self,
        layout: Layout,
        cells: np.ndarray,
        labels: np.ndarray | None,
        time: str | None,
        group: str | None,
        seed: int,
    ) -> None:
        self._layout, self._seed = layout, seed
        self.time, self.group = time or find_time(layout, cells), group or find_group(layout, cells)
        self._cut = self._share = np.inf
        if self.time:
            moments = np.sort(self._values(self.time, cells))
            moments = moments[~np.isnan(moments)]
            if not len(moments) or moments[0] == moments[-1]:
                raise ValueError(f"the time {self.time!r} needs two values at least")
            cut = moments[int(len(moments) * (1 - SHARE))]
            self._cut = max(cut, moments[np.searchsorted(moments, moments[0], "right")])
        if self.group:
            draws = np.sort(_uniform(self._values(self.group, cells), seed))
            if draws[0] == draws[-1]:
                raise ValueError(f"the group {self.group!r} needs two values at least")
            at = draws[int(len(draws) * (SHARE if group else _SIDE_SHARE))]
            self._share = at if at < draws[-1] else draws[draws < at][-1]
        later, new = self._masks(cells)
        if not group and (new.mean() > 0.3 or not (new & ~later).any()):
            self.group, new = None, np.zeros_like(new)
        self.masks = {LATER: later & (new if time and group else ~new), NEW: new & ~later}
        (rest,) = (~(later | new)).nonzero()
        count = min(max(round(SHARE * len(cells)), 1), _MOST_SIMILAR)
        if labels is not None:  # each class gives its share
            rest = rest[np.argsort(labels[rest], kind="stable")]
        similar = np.zeros(len(cells), bool)
        similar[
            rest[((np.arange(count) + 0.5) * len(rest) / count).astype(int)] if len(rest) else []
        ] = True
        self.masks = {SIMILAR: similar} | {q: mask for q, mask in self.masks.items() if mask.any()}
        self.served = LATER if time else NEW if group else SIMILAR
        self.training = ~(later | new | similar)
        if self.served not in self.masks or self.training.sum() < 2:
            raise ValueError(f"{len(cells)} rows are too few to train on and validate with")

    def _values(self, name: str, cells: np.ndarray) -> Any:
        return self._layout.values([(name, VALUE)], cells)[0]

    def _masks(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        none = np.zeros(len(cells), bool)
        later = self._values(self.time, cells) >= self._cut if self.time else none
        if not self.group:
            return later, none
        return later, _uniform(self._values(self.group, cells), self._seed) <= self._share

    def outside(self, cells: np.ndarray) -> np.ndarray:
        return np.logical_or(*self._masks(cells))

    def column_of(self, question: str) -> str | None:
        return {LATER: self.time, NEW: self.group}.get(question)
