"""The target column: which task it sets, and its labels both ways."""

from collections import Counter
from typing import Any

import numpy as np

from fastopt.support.options import option
from fastopt.tables.classes import looks_like_classes
from fastopt.tables.encode.vocabulary import FIRST_CODE, Vocabulary, normal
from fastopt.tables.limits import MOST_CLASSES
from fastopt.tables.read.spelling import BOOLEAN, DATE, NUMBER, TEXT, Spelling

CLASSIFICATION, REGRESSION = "classification", "regression"


def check_task(task: str | None) -> None:
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"task must be {CLASSIFICATION} or {REGRESSION}, got {task!r}")


def labelled_rows(batch: dict[str, Any], target: str) -> dict[str, Any]:
    values = batch[target]
    if isinstance(values, np.ndarray):
        keep = ~np.isnan(values)
    else:
        keep = values.is_valid().to_numpy(zero_copy_only=False)
    if keep.all():
        return batch
    return {n: v[keep] if isinstance(v, np.ndarray) else v.filter(keep) for n, v in batch.items()}


def checked_weights(name: str, values: np.ndarray) -> np.ndarray:
    if not (values >= 0).all():
        found = values[np.argmin(values >= 0)]
        problem = "is missing" if np.isnan(found) else f"is {found:g}"
        raise ValueError(f"the weight {name!r} {problem} in a row: weights must be 0 or more")
    return values.astype(np.float32)


class Target:
    """Gathers what the first pass shows. Text is stored as codes until `labels` can be given."""

    def __init__(self, name: str, spelling: Spelling, task: str | None) -> None:
        if spelling.kind == DATE:
            raise ValueError(f"the target {name!r} holds dates: make it a number, such as of days")
        if spelling.kind == TEXT and task == REGRESSION:
            raise ValueError(f"regression needs numbers, but the target {name!r} holds text")
        self.name, self.spelling, self._task = name, spelling, task
        self._rows, self._vocabulary = 0, Vocabulary(whole=True)
        self._counts: Counter[Any] = Counter()

    def add(self, values: Any, table: int) -> np.ndarray:
        if self.spelling.kind == TEXT:
            values = self._vocabulary.learn(values, table)
        self._rows += len(values)
        if len(self._counts) <= MOST_CLASSES:
            distinct, counts = np.unique(values, return_counts=True)
            self._counts.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        if len(self._counts) > MOST_CLASSES and (
            self.spelling.kind == TEXT or self._task == CLASSIFICATION
        ):
            raise ValueError(
                f"the target {self.name!r} has over {MOST_CLASSES:,} classes, the limit: "
                f"if it is a quantity, give {option('task', 'regression')}"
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
        guess = text or looks_like_classes(self._counts, self._rows)
        self.task = self._task or (CLASSIFICATION if guess else REGRESSION)
        classes: list[Any] = []
        if self.task == CLASSIFICATION:
            classes = sorted(self._vocabulary.codes if text else self._counts)
            keys = np.array([self._vocabulary.codes[c] for c in classes] if text else classes)
            self._rank = np.argsort(keys)
            self._keys = keys[self._rank]
            if not text and max(map(abs, classes)) >= 2**53:
                raise ValueError(
                    f"the labels of {self.name!r} are too long for numbers: give {option('text')}"
                )
            if self.spelling.form == BOOLEAN:
                classes = [normal(label) in ("true", "1") for label in classes]
            elif not text and all(label.is_integer() for label in classes):
                classes = list(map(int, classes))
        kind = {"kind": TEXT if text else NUMBER, "form": "" if text else self.spelling.form}
        return {"name": self.name, **kind, "task": self.task, "classes": classes}

    def labels(self, stored: np.ndarray) -> np.ndarray:
        if self.task == REGRESSION:
            return stored
        stored = self._recode[stored] if self.spelling.kind == TEXT else stored
        return self._rank[np.searchsorted(self._keys, stored)].astype(np.int32)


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
