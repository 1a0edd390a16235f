"""Notices when new rows have little in common with those that a model learnt from."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.tables.encode.vocabulary import MISSING_CODE, UNKNOWN_CODE
from fastopt.tables.read.spelling import TEXT

_EXCESS = 0.25  # of the rows, beyond the share that training had


class DriftWarning(UserWarning):
    """A column's values are largely missing or unseen, so predictions cannot use it."""


class Drift:
    def __init__(self, columns: Sequence[Mapping[str, Any]]) -> None:
        self._columns, self._rows = columns, 0
        self._counts = np.zeros((len(columns), 2), np.int64)
        self._examples: dict[str, str] = {}

    def add(self, batch: Mapping[str, np.ndarray], texts: Mapping[str, Any]) -> None:
        """`batch` has codes for the columns whose `texts` they stand for."""
        for counts, column in zip(self._counts, self._columns, strict=True):
            values = batch[name := column["name"]]
            if column["kind"] != TEXT:
                counts[0] += np.count_nonzero(np.isnan(values))
                continue
            unseen = values == UNKNOWN_CODE
            counts += np.count_nonzero(values == MISSING_CODE), np.count_nonzero(unseen)
            if name not in self._examples and unseen.any():
                self._examples[name] = texts[name][int(unseen.argmax())].as_py()[:40]
        self._rows += len(values)

    def warn(self) -> None:
        findings = []
        for at in np.flatnonzero(self._counts.any(axis=1)).tolist():
            column, (missing, unseen) = self._columns[at], self._counts[at] / self._rows
            if unseen and not len(column["texts"]["ends"]):  # only its gaps are a feature
                unseen = 0
            # Version 1 encodings do not record the share, only whether numbers had gaps.
            usual = column.get("unknown_share", 0.25 * column.get("flag_missing", False))
            chance = 4 * math.sqrt(usual * (1 - usual) / self._rows)
            if missing + unseen > usual + max(_EXCESS, chance):
                example = self._examples.get(column["name"])
                parts = [f"{missing:.0%} missing"] * bool(missing)
                parts += [f"{unseen:.0%} unseen in training, such as {example!r}"] * bool(unseen)
                findings.append(f"column {column['name']!r} is {' and '.join(parts)}")
        if findings:
            more = f"; so are {len(findings) - 20} more" * (len(findings) > 20)
            message = f"{'; '.join(findings[:20])}{more}. The model cannot use those values"
            warnings.warn(message, DriftWarning, stacklevel=2)
