"""scikit-learn's solver settings as a fastopt optimizer, and its rules for stopping."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.mlp import MLP
from fastopt.optim.named import SGD, Adam
from fastopt.optim.optimizer import Optimizer
from fastopt.sklearn.conventions import gradient_scale


def make_optimizer(settings: Any, model: MLP, batch_weight: float, lr: float) -> Optimizer:
    """Scaling the loss is the same as scaling SGD's rate, or dividing Adam's ε."""
    scale, named = gradient_scale(model), model.named_params
    decay = settings.alpha / batch_weight / scale
    groups = [{"params": named["weights"], "weight_decay": decay}, {"params": named["biases"]}]
    if settings.solver == "adam":
        betas = settings.beta_1, settings.beta_2
        return Adam(groups, lr, betas, settings.epsilon / scale, eps_uncorrected=True)
    nesterov = bool(settings.nesterovs_momentum and settings.momentum)
    return SGD(groups, lr * scale, settings.momentum, nesterov=nesterov, lr_inside=True)


def penalty_for(model: MLP, data: Dataset, batch_size: int) -> Callable[[], float]:
    """The sum of the squared weights, as training sees it.

    The weights of a sparse column are penalised only in the batches that have it.
    """
    first, *others = model.named_params["weights"]
    if not data.is_sparse:
        return lambda: _squares([first, *others])
    columns, counts = np.unique(data.sources[0].matrix.indices, return_counts=True)
    shares = 1 - (1 - counts / len(data)) ** batch_size
    return lambda: float((shares * np.square(first[columns]).sum(axis=1)).sum()) + _squares(others)


def _squares(arrays: list[np.ndarray]) -> float:
    return sum(float(np.square(each).sum()) for each in arrays)


def forget_unused(model: MLP, X: Any) -> None:
    """The penalty would take to zero the weights of the columns that no row has."""
    unused = np.ones(X.shape[1], bool)
    unused[X.indices] = False
    model.named_params["weights"][0][unused] = 0


def initialise(model: MLP, random: np.random.RandomState) -> None:
    """The same draws as scikit-learn makes."""
    named, spread = model.named_params, 2 if model.activation == "logistic" else 6
    for weights, biases in zip(named["weights"], named["biases"], strict=True):
        bound = math.sqrt(spread / sum(weights.shape))
        weights[...] = random.uniform(-bound, bound, weights.shape)
        biases[...] = random.uniform(-bound, bound, biases.shape)


class Plateau:
    """Counts the epochs in a row that failed to raise a score by `tol`."""

    def __init__(self) -> None:
        self.best, self.epochs = -math.inf, 0

    def record(self, score: float, tol: float) -> bool:
        """Whether this is the best score yet."""
        self.epochs = self.epochs + 1 if score < self.best + tol else 0
        improved, self.best = score > self.best, max(self.best, score)
        return improved
