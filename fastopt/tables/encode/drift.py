"""Notices when new rows have little in common with those that a model learnt from."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.tables.encode.cells import Column
from fastopt.tables.encode.vocabulary import MISSING_CODE, UNKNOWN_CODE
from fastopt.tables.read.spelling import TEXT

_EXCESS = 0.25  # of the rows, beyond the share that training had
_MARGIN = 0.01  # of a column's range, by which a value may pass it


class DriftWarning(UserWarning):
    """A column's values are largely missing, unseen or out of range, so they tell little."""


class Known:
    """What training saw of some columns, as arrays, so that one row takes few calls."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns, self.cells = columns, np.array([c["cell"] for c in columns], np.intp)
        self.is_text = np.array([column["kind"] == TEXT for column in columns], bool)
        self.low, self.high = np.full((2, len(columns)), [[-np.inf], [np.inf]])
        for at, column in enumerate(columns):
            if column.get("range"):
                low, high = (end - column["origin"] for end in column["range"])
                margin = _MARGIN * (high - low)
                self.low[at], self.high[at] = low - margin, high + margin
        # Of a text with no vocabulary, only the gaps or the words are features.
        self.has_texts = np.array(
            [c["kind"] == TEXT and len(c["texts"]["ends"]) > 0 and not c["words"] for c in columns],
            bool,
        )
        # Version 1 encodings do not record the share, only whether numbers had gaps.
        self.usual = np.array(
            [c.get("unknown_share", 0.25 * c.get("flag_missing", 0)) for c in columns]
        )


class Drift:
    def __init__(self, known: Known) -> None:
        self._known, self._rows = known, 0
        self._counts = np.zeros((3, len(known.columns)), np.int64)
        self._examples: dict[int, str] = {}

    def add(self, cells: np.ndarray, read: Mapping[str, Any]) -> None:
        """`read` has each column's texts, as Arrow or Python holds them."""
        known = self._known
        values = cells[:, known.cells]
        unseen = (values == UNKNOWN_CODE) & known.has_texts
        missing = np.isnan(values) | (values == MISSING_CODE) & known.is_text
        self._counts += np.sum([missing, unseen, (values < known.low) | (values > known.high)], 1)
        self._rows += len(cells)
        for at in set(self._counts[1].nonzero()[0].tolist()) - self._examples.keys():
            self._examples[at] = str(read[known.columns[at]["name"]][unseen[:, at].argmax()])[:40]

    def warn(self) -> None:
        if not self._counts.any():
            return
        shares, usual, findings = self._counts / self._rows, self._known.usual, []
        chance = 4 * np.sqrt(usual * (1 - usual) / self._rows)
        for at in np.flatnonzero(shares.sum(axis=0) > usual + np.maximum(_EXCESS, chance)).tolist():
            what = "missing", f"unseen in training, such as {self._examples.get(at)!r}"
            pairs = zip(shares[:, at], (*what, "outside the range of training"), strict=True)
            found = " and ".join(f"{share:.0%} {name}" for share, name in pairs if share)
            findings.append(f"column {self._known.columns[at]['name']!r} is {found}")
        if findings:
            more = f"; so are {len(findings) - 20} more" * (len(findings) > 20)
            message = f"{'; '.join(findings[:20])}{more}. The model knows little of those values"
            warnings.warn(message, DriftWarning, stacklevel=2)
