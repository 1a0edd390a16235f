"""Sample and class weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.errors import DataError, check_labels, refuse_first
from fastopt.support.ranges import NON_NEGATIVE, whole


class Weighting(NamedTuple):
    """A batch's loss is Σ weight·loss / (rows × mean).

    Dividing by the mean over all rows, and not by each batch's own weights, keeps the gradient
    unbiased: with batches of one row, weights would otherwise cancel out.
    """

    classes: np.ndarray | None
    mean: float


def _class_table(class_weight: Any, classes: int) -> np.ndarray:
    pairs = class_weight.items() if isinstance(class_weight, Mapping) else enumerate(class_weight)
    if not isinstance(class_weight, Mapping) and len(class_weight) != classes:
        raise ValueError(f"class_weight has {len(class_weight)} entries for {classes} classes")
    table = np.ones(classes)
    for label, weight in pairs:
        index = whole("a class in class_weight", label, 0, classes - 1)
        table[index] = NON_NEGATIVE.check(f"the weight of class {label}", weight)
    return table


def _class_totals(data: Dataset, loss: str, classes: int) -> np.ndarray:
    """The sample weight of each class, or of all rows as one class. Checks what it reads."""
    labels = data.select(*range(1, len(data.sources)))
    totals, position, order = np.zeros(classes), 0, labels.sweep()
    for y, *given in labels.chunks(order):
        rows = order.rows(position, len(y))
        position += len(y)
        weights = given[0].ravel().astype(np.float64) if given else np.ones(len(y))
        bad = ~((weights >= 0) & (weights < np.inf))
        refuse_first(bad, weights, rows, "the weight", "weights must be finite and not negative")
        if classes == 1:
            totals += weights.sum()
            continue
        check_labels(y := y.ravel(), rows, loss, classes)
        if loss == "logistic":
            totals += (weights * (1.0 - y)).sum(), (weights * y).sum()
        else:
            totals += np.bincount(y.astype(np.intp), weights, classes)
    return totals


def weigh(data: Dataset, loss: str, outputs: int, class_weight: Any = None) -> Weighting:
    """`class_weight` is None, "balanced", a weight for each class, or a dict of some of them."""
    if class_weight is None:
        table = None
        mean = _class_totals(data, loss, 1)[0] / len(data) if len(data.sources) > 2 else 1.0
    else:
        if loss == "squared" or (loss == "logistic" and outputs > 1):
            raise ValueError("class_weight needs a classifier with one label for each row")
        if isinstance(class_weight, str) and class_weight != "balanced":
            raise ValueError(f'the only named class_weight is "balanced", got {class_weight!r}')
        totals = _class_totals(data, loss, max(outputs, 2))
        if isinstance(class_weight, str):
            present = np.where(totals > 0, totals, np.inf)
            table = totals.sum() / max(np.count_nonzero(totals), 1) / present
        else:
            table = _class_table(class_weight, len(totals))
        mean = (table * totals).sum() / len(data)
    if mean == 0:
        raise DataError("the weights are all zero")
    return Weighting(table, float(mean))
