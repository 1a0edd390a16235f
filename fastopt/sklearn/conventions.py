"""How scikit-learn names and scales each of our losses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastopt.data.dataset import Dataset
from fastopt.models.mlp import MLP, network_of


class Convention(NamedTuple):
    out_activation: str
    factor: float = 1.0  # it halves squared errors
    sums_outputs: bool = True  # in the loss that it reports; it always does in the gradient
    best: Callable[[np.ndarray], np.ndarray] | None = None  # for each target; it subtracts this


CONVENTIONS = {
    "squared": Convention("identity", 0.5, sums_outputs=False),
    "poisson": Convention("exp", best=lambda y: y - xlogy(y, y)),
    "logistic": Convention("logistic"),
    "softmax": Convention("softmax"),
}
LOSSES = {each.out_activation: loss for loss, each in CONVENTIONS.items()}


def convention_of(model: MLP) -> Convention:
    return CONVENTIONS[network_of(model).loss.name]


def gradient_scale(model: MLP) -> float:
    """Its gradient over ours, which is that of a plain mean."""
    return convention_of(model).factor * network_of(model).targets


def reporter(model: MLP, data: Dataset) -> Callable[[float], float]:
    """From our mean loss on `data` to the one that it reports, less the penalty."""
    convention, best = convention_of(model), 0.0
    scale = gradient_scale(model) if convention.sums_outputs else convention.factor
    if convention.best:
        y, *weights = data.labels()[:]
        by_row = convention.best(y.astype(np.float64)).reshape(len(y), -1).mean(axis=1)
        best = float(np.average(by_row, weights=weights[0] if weights else None))
    return lambda loss: (loss - best) * scale
