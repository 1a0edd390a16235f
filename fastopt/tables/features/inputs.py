"""From fitted features to the programs that make a model's inputs and ids out of stored rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.data._program import Program
from fastopt.tables.encode.expansion import waves_of
from fastopt.tables.features.quantities import CLOCK, DAY, VALUE, WEEKDAY, Layout, Registers
from fastopt.tables.features.tallies import FOLDS, PAIR_BASE, embedding_rows, fold_register

_BEND = 3.0  # spreads, towards which a number is squashed
_WIDEST = 8
_MANY = 12  # values, beyond which a key's means and counts are features too
_UNDATED = 0.2  # of the training rows
_UNKNOWN_ROWS, _UNKNOWN_SHARE = 600, 0.06


def has_means(key: Mapping[str, Any]) -> bool:
    return key["use"] == "means" or (key["use"] == "embedding" and key["many"])


def tables_of(features: Mapping[str, Any]) -> list[tuple[int, int]]:
    """(count, width) for each field of the ids."""
    return [(int(k["rows"].max()) + 1, k["width"]) for k in features["keys"] if "rows" in k]


def needed_columns(features: Mapping[str, Any]) -> list[str]:
    quantities = [each["of"] for each in (*features["numbers"], *features["keys"]) if "of" in each]
    names = [each[0] for each in (*quantities, *features["flags"], *features["waves"])]
    names += [each["of"] for each in (*features["words"], features["time"]) if each]
    return list(dict.fromkeys(names))


class Inputs:
    """`X` and `ids` are the programs. Those for training are given the tallies `by_fold`.

    In training, some rows have a category or their time hidden, so that the model learns what to
    say of a category that it has not seen, and of a time after its last.
    """

    def __init__(
        self,
        features: Mapping[str, Any],
        layout: Layout,
        by_fold: Sequence[np.ndarray] | None = None,
    ) -> None:
        self._registers, self._by_fold = Registers(layout), by_fold
        self._builder = builder = self._registers.builder
        self._fold = builder.constant(0) if by_fold is None else fold_register(builder)
        of, timed = self._registers.of, self._timed(features)
        outputs = [
            builder.squash(of(n["of"]), n["center"], 1 / n["spread"], _BEND)
            for n in features["numbers"]
        ]
        outputs += [builder.missing(of(quantity)) for quantity in features["flags"]]
        codes, ids = self._codes(features), []
        for at, (key, code) in enumerate(zip(features["keys"], codes, strict=True)):
            if has_means(key):
                outputs += self._means(key, at, code)
            if "rows" in key:
                ids.append(builder.lookup(code, embedding_rows(key)))
        for at, words in enumerate(features["words"], len(codes)):
            outputs += self._words(words, at)
        self.width = len(outputs := outputs + timed or [builder.constant(0)])
        self.X: Program = builder.program(outputs)
        self.ids: Program | None = builder.program(ids) if ids else None

    def _timed(self, features: Mapping[str, Any]) -> list[int]:
        """Waves, and a trend that stays level after the last time. Hides when a later row is."""
        builder, registers, time = self._builder, self._registers, features["time"]
        outputs, hidden = [], time["hidden"] if time else []
        for name, periods in features["waves"]:
            kept = [p for p in periods if name not in hidden or time["seasons"] or "year" not in p]
            outputs += waves_of(builder, registers.of((name, VALUE)), kept)
        if not time:
            return outputs
        moment, middle = registers.of((time["of"], VALUE)), (time["first"] + time["last"]) / 2
        factor = 2 / time["span"]
        trend = builder.scale(moment, middle, factor, max(time["last"] - middle, 0) * factor)
        outputs.append(builder.mix(trend, r=(middle - time["first"]) * factor - 1))
        if time["always"]:
            return outputs
        zero = builder.constant(0)
        if self._by_fold is None:
            later = builder.where(moment, time["last"] + 1e-6 * time["span"], math.inf, 1, zero)
        else:
            later = builder.where(builder.draw(1), 0, _UNDATED, 1, zero)
        for name in hidden:
            for part in (WEEKDAY, CLOCK):  # which recur, and so stay
                registers.of((name, part))
            registers.hide((name, DAY), later)
            registers.hide((name, VALUE), later)
        return [*outputs, later]

    def _codes(self, features: Mapping[str, Any]) -> list[int]:
        builder, codes = self._builder, list[int]()
        embedded = [at for at, key in enumerate(features["keys"]) if "rows" in key]
        share = min(_UNKNOWN_SHARE / max(len(embedded), 1), _UNKNOWN_ROWS / features["rows"])
        chance = builder.draw(2)
        for at, key in enumerate(features["keys"]):
            if "pair" in key:
                value = builder.mix(codes[key["pair"][0]], PAIR_BASE, codes[key["pair"][1]], 1)
            else:
                value = self._registers.of(key["of"])
                value = builder.rank(value, key["edges"]) if "edges" in key else value
            code = self._code_of(value, key["values"], key["totals"][0, 1:] > 0)
            if self._by_fold is not None and "rows" in key:
                turn = embedded.index(at)
                code = builder.where(chance, turn * share, (turn + 1) * share, 0, code)
            codes.append(code)
        return codes

    def _code_of(self, value: int, values: np.ndarray, seen: np.ndarray) -> int:
        """Its place among the values, from 1. It is 0 for one that no training row has."""
        builder, (places,) = self._builder, seen.nonzero()
        if len(places) and 0 <= values.min() <= values.max() < 4 * len(values) + 1000:
            table = np.zeros(int(values.max()) + 1)
            table[values[places].astype(np.intp)] = places + 1
            return builder.lookup(value, table)
        places = places[np.argsort(values[places], kind="stable")]
        return builder.lookup(builder.find(value, values[places]), np.append(0, places + 1))

    def _tallies(self, tallied: Mapping[str, Any], at: int) -> tuple[np.ndarray, np.ndarray]:
        """Counts, and each signal's shrunken means, by code and then by any fold."""
        totals = tallied["totals"].astype(float)[..., None]
        if self._by_fold is not None:
            totals = totals - self._by_fold[at]
        counts = np.maximum(totals[0], 0)
        means = totals[2:] / (counts + tallied["prior"])
        return counts * (1 if self._by_fold is None else FOLDS / (FOLDS - 1)), means

    def _means(self, key: Mapping[str, Any], at: int, code: int) -> list[int]:
        builder, (counts, means) = self._builder, self._tallies(key, at)
        place = builder.mix(code, counts.shape[1], self._fold, 1)
        means = means / key["spread"]
        tables = *(means / np.sqrt(1 + (means / _BEND) ** 2)), (np.log1p(counts) - key["usual"]) / 2
        return [builder.lookup(place, table) for table in tables]

    def _words(self, words: Mapping[str, Any], at: int) -> list[int]:
        """What the words say of each signal, summed, and how many there are."""
        builder, (counts, means) = self._builder, self._tallies(words, at)
        column = self._registers.layout.columns[words["of"]]
        first, slots = column["cell"] + 1, column["words"]
        sums = [builder.words(first, slots, counts.shape[1], self._fold, table) for table in means]
        count = builder.words(first, slots, 1, self._fold, np.ones(1))
        squashed = [builder.squash(each, 0, 1 / words["spread"], _BEND) for each in sums]
        return [*squashed, builder.squash(count, slots / 3, 4 / slots, _BEND)]


def with_scales(features: dict[str, Any], before: Mapping[str, Any] | None) -> dict[str, Any]:
    """Settles what the first tallies decide for good: sizes, and the units of means and counts."""

    def scaled(each: dict[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
        counts, sums = each["totals"][0].astype(float), each["totals"][2:].astype(float)
        rows = max(counts.sum(), 1)
        square = (counts * (sums / (counts + each["prior"])) ** 2).mean(axis=0).sum() / rows
        per_row = rows / features["rows"] if "values" not in each else 1
        values = int(np.count_nonzero(counts))
        sizes = {"many": bool(values > _MANY), "width": min(values // 2 + 2, _WIDEST)}
        usual = float(counts @ np.log1p(counts) / rows)
        return {"spread": math.sqrt(square * per_row + 0.003), "usual": usual, **sizes} | {
            **earlier,
            **each,
        }

    return features | {
        name: list(map(scaled, features[name], (before or features)[name]))
        for name in ("keys", "words")
    }
