"""For each value of a key, and each word: how many training rows have it, and with what target.

A training row's features come from the other folds' rows only, so its own target cannot leak in.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastopt.data.program import Builder, results
from fastopt.tables.encode.cells import cells_in
from fastopt.tables.encode.words import BUCKETS
from fastopt.tables.features.quantities import Layout
from fastopt.tables.features.signals import prior_rows, sums_by

FOLDS = 8
PAIR_BASE = 1 << 26  # a pair's value is its first code times this, plus its second
_OWN_ROW = 20  # rarer values share the unknown one's embedding
_FEW = 48


def fold_register(builder: Builder) -> int:
    return builder.floor(builder.draw(0), 1 / FOLDS)


def folds_of(rows: np.ndarray) -> np.ndarray:
    builder = Builder(1)
    anything = np.broadcast_to(np.float32(0), (int(rows.max()) + 1, 1))
    return results(builder.program([fold_register(builder)]), anything, rows)[:, 0].astype(np.intp)


def _extended(known: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The known values and then the new ones; and each row's place in them from 1, or 0 for NaN."""
    distinct, inverse = np.unique(found, return_inverse=True)
    real = distinct[~np.isnan(distinct)]
    values = np.concatenate([known, np.setdiff1d(real, known, assume_unique=True)])
    order = np.argsort(values, kind="stable")
    places = np.append(order[np.searchsorted(values[order], real)] + 1, 0)
    return values, places[inverse]


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1])])


class Tallies:
    """Of a sample's rows. If `features` hold an earlier model's tallies, those are added to."""

    def __init__(
        self,
        features: Mapping[str, Any],
        layout: Layout,
        cells: np.ndarray,
        rows: np.ndarray,
        signals: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._features, self._folds = features, folds_of(rows)
        self._terms = (
            np.vstack([np.ones(len(rows)), np.square(signals).sum(axis=0), signals]) * weights
        )
        self._keys: list[dict[str, Any]] = []
        self._codes: list[np.ndarray] = []
        for key in features["keys"]:
            values, codes = _extended(
                key.get("values", np.zeros(0)), self._found(key, layout, cells)
            )
            self._keys.append(self._carried(key | {"values": values}, codes, self._terms[0]))
            self._codes.append(codes)
        self._words = [
            cells[:, cells_in(layout.columns[words["of"]])[1:]].astype(np.intp)
            for words in features["words"]
        ]

    def _found(self, key: Mapping[str, Any], layout: Layout, cells: np.ndarray) -> np.ndarray:
        if "pair" in key:
            a, b = (self._codes[at] for at in key["pair"])
            return np.where((a > 0) & (b > 0), a * PAIR_BASE + b, np.nan)
        (values,) = layout.values([key["of"]], cells)
        if "edges" in key:
            return np.where(np.isnan(values), np.nan, np.searchsorted(key["edges"], values))
        return values

    def _carried(
        self, key: dict[str, Any], codes: np.ndarray, weights: np.ndarray
    ) -> dict[str, Any]:
        """Earlier tallies are dropped if these rows seem to include theirs."""
        size = len(key["values"]) + 1
        totals = _padded(key.get("totals", np.zeros((len(self._terms), 0))), size)
        counts, seen = np.bincount(codes, weights, size), totals[0] > 0
        if seen.any() and np.mean(counts[seen] >= totals[0, seen] * 0.999) > 0.95:
            totals = np.zeros_like(totals)
        if key["use"] != "embedding":
            return key | {"totals": totals}
        rows = _padded(key.get("rows", np.zeros(0, np.int64)), size)
        (new,) = ((rows == 0) & (counts + totals[0] >= _least_count(key))).nonzero()
        rows[new[new > 0]] = rows.max() + 1 + np.arange(np.count_nonzero(new))
        return key | {"totals": totals, "rows": rows}

    def of(self, chosen: np.ndarray) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The features that these rows give, and for each key and then text their sums by fold."""
        terms, folds, by_fold = self._terms[:, chosen], self._folds[chosen], []

        def tallied(
            old: Mapping[str, Any], codes: np.ndarray, size: int, rows: Any
        ) -> dict[str, Any]:
            sums = sums_by(codes * FOLDS + folds[rows], terms[:, rows], size * FOLDS)
            by_fold.append(sums := sums.reshape(len(terms), size, FOLDS))
            sums[:, 0] = 0
            totals = sums.sum(axis=2) + old.get("totals", 0)
            prior = prior_rows(totals[0], totals[2:], totals[1])
            return {**old, "totals": totals.astype(np.float32), "prior": prior}

        keys = [
            tallied(key, codes[chosen], len(key["values"]) + 1, slice(None))
            for key, codes in zip(self._keys, self._codes, strict=True)
        ]
        words = []
        for old, slots in zip(self._features["words"], self._words, strict=True):
            rows, places = (slots := slots[chosen]).nonzero()
            words.append(tallied(old, slots[rows, places], BUCKETS, rows))
        return {**self._features, "keys": keys, "words": words}, by_fold


def _least_count(key: Mapping[str, Any]) -> float:
    return _OWN_ROW if len(key["values"]) > _FEW else 2


def embedding_rows(key: Mapping[str, Any]) -> np.ndarray:
    """For each code. A value that these rows have too seldom shares row 0 with the unknown."""
    return np.where(key["totals"][0] >= _least_count(key) / 2, key["rows"], 0)
