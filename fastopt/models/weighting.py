"""Sample and class weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastopt.data.blocks import sweep
from fastopt.data.dataset import Dataset
from fastopt.models.errors import DataError, refuse_first, refuse_targets
from fastopt.models.loss import Loss
from fastopt.support.ranges import NON_NEGATIVE, whole
from fastopt.support.team import ALONE, Team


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


def _class_totals(data: Dataset, loss: Loss, classes: int, team: Team) -> np.ndarray:
    """The sample weight of each class, or of all rows as one class. Checks what it reads."""
    labels = data.labels()
    order, span = sweep(labels, team=team), team.span(len(labels))
    totals, position = np.zeros(classes), span.start
    for y, *given in labels.chunks(order, span):
        rows = order.rows(position, len(y))
        position += len(y)
        weights = given[0].ravel().astype(np.float64) if given else np.ones(len(y))
        bad = ~((weights >= 0) & (weights < np.inf))
        refuse_first(bad, weights, rows, "the weight", "weights must be finite and not negative")
        if classes == 1:
            totals += weights.sum()
            continue
        refuse_targets(loss, classes, y := y.ravel(), rows)
        below = np.minimum(y.astype(np.intp), classes - 2)  # a soft label counts towards two
        above = weights * (y - below)
        totals += np.bincount(below, weights - above, classes) + np.bincount(
            below + 1, above, classes
        )
    return team.total(totals)


def weigh(
    data: Dataset, loss: Loss, outputs: int, class_weight: Any = None, team: Team = ALONE
) -> Weighting:
    """`class_weight` is None, "balanced", a weight for each class, or a dict of some of them."""
    if class_weight is None:
        table = None
        mean = _class_totals(data, loss, 1, team)[0] / len(data) if data.label_count > 1 else 1.0
    else:
        if not (classes := loss.kind.classes(outputs)):
            raise ValueError("class_weight needs a classifier with one label for each row")
        if isinstance(class_weight, str) and class_weight != "balanced":
            raise ValueError(f'the only named class_weight is "balanced", got {class_weight!r}')
        totals = _class_totals(data, loss, classes, team)
        if isinstance(class_weight, str):
            present = np.where(totals > 0, totals, np.inf)
            table = totals.sum() / max(np.count_nonzero(totals), 1) / present
        else:
            table = _class_table(class_weight, len(totals))
        mean = (table * totals).sum() / len(data)
    if mean == 0:
        raise DataError("the weights are all zero")
    return Weighting(table, float(mean))
