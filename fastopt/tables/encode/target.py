"""The target column: which task it sets, and its labels both ways."""

from collections import Counter
from typing import Any

import numpy as np

from fastopt.tables.classes import looks_like_classes
from fastopt.tables.encode.statistics import Numbers
from fastopt.tables.encode.vocabulary import FIRST_CODE, Vocabulary, normal
from fastopt.tables.limits import MOST_CLASSES
from fastopt.tables.read.spelling import BOOLEAN, DATE, NUMBER, TEXT, Spelling

CLASSIFICATION, REGRESSION = "classification", "regression"
_SIGNALS = 8


def present(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return ~np.isnan(values)
    return values.is_valid().to_numpy(zero_copy_only=False)


class Target:
    """Gathers what the first pass shows. Text is spooled as codes, and numbers as they are."""

    def __init__(self, name: str, spelling: Spelling, task: str | None) -> None:
        if spelling.kind == DATE:
            raise ValueError(f"the target {name!r} holds dates: make it a number, such as of days")
        if spelling.kind == TEXT and task == REGRESSION:
            raise ValueError(f"regression needs numbers, but the target {name!r} holds text")
        self.name, self.spelling, self._task = name, spelling, task
        self._numbers, self._vocabulary = Numbers(name, spelling), Vocabulary(whole=True)
        self._counts: Counter[Any] = Counter()

    def add(self, values: Any, table: int) -> np.ndarray:
        if self.spelling.kind == TEXT:
            values = self._vocabulary.learn(values, table)
        self._numbers.add(values)
        if len(self._counts) <= MOST_CLASSES:
            distinct, counts = np.unique(values, return_counts=True)
            self._counts.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        if len(self._counts) > MOST_CLASSES and (
            self.spelling.kind == TEXT or self._task == CLASSIFICATION
        ):
            raise ValueError(
                f"the target {self.name!r} has over {MOST_CLASSES:,} classes, the limit: "
                "if it is a quantity, give --task regression"
            )
        return values

    def finish(self) -> dict[str, Any]:
        text = self.spelling.kind == TEXT
        if text:
            self._recode, counts = self._vocabulary.merge_respellings(), self._counts
            self._counts = Counter()
            for code, count in counts.items():
                self._counts[int(self._recode[code])] += count
        if len(self._counts) < 2:
            found = "only one value" if self._counts else "no values"
            raise ValueError(f"the target {self.name!r} has {found}, so there is nothing to learn")
        guess = text or looks_like_classes(self._counts, self._numbers.count)
        self.task = self._task or (CLASSIFICATION if guess else REGRESSION)
        classes: list[Any] = []
        if self.task == CLASSIFICATION:
            classes = sorted(self._vocabulary.codes if text else self._counts)
            keys = np.array([self._vocabulary.codes[c] for c in classes] if text else classes)
            self._rank = np.argsort(keys)
            self._keys = keys[self._rank]
            shares = np.array([self._counts[key] for key in keys.tolist()]) / self._numbers.count
            self._frequent = np.argsort(-shares, kind="stable")[: 1 if len(keys) == 2 else _SIGNALS]
            self._shares = shares[self._frequent]
            if not text and max(map(abs, classes)) >= 2**53:
                raise ValueError(
                    f"the labels of {self.name!r} are too long for numbers: give --text"
                )
            if self.spelling.form == BOOLEAN:
                classes = [normal(label) in ("true", "1") for label in classes]
            elif not text and all(label.is_integer() for label in classes):
                classes = list(map(int, classes))
        kind = {"kind": TEXT if text else NUMBER, "form": "" if text else self.spelling.form}
        return {"name": self.name, **kind, "task": self.task, "classes": classes}

    def labels(self, spooled: np.ndarray) -> np.ndarray:
        if self.task == REGRESSION:
            return spooled
        spooled = self._recode[spooled] if self.spelling.kind == TEXT else spooled
        return self._rank[np.searchsorted(self._keys, spooled)].astype(np.int32)

    def signals(self, labels: np.ndarray) -> np.ndarray:
        """Columns of mean 0 and variance 1: the target, or its most frequent classes."""
        if self.task == REGRESSION:
            return ((labels - self._numbers.mean) / self._numbers.spread)[:, None]
        hits = labels[:, None] == self._frequent
        return (hits - self._shares) / np.sqrt(self._shares * (1 - self._shares))


def known_labels(target: dict[str, Any], values: Any) -> np.ndarray:
    """Labels for new rows, by a stored encoding."""
    if target["task"] == REGRESSION:
        return values
    classes = target["classes"]
    if target["kind"] == TEXT:
        labels = Vocabulary(map(str, classes), whole=True).recognise(values) - FIRST_CODE
    else:
        labels = np.searchsorted(classes, values).clip(max=len(classes) - 1)
        labels[np.take(classes, labels) != values] = -1
    if (labels < 0).any():
        value = values[int(labels.argmin())]
        raise ValueError(
            f"the target is {str(value)[:80]!r} in a row, a class that training never saw"
        )
    return labels.astype(np.int32)
