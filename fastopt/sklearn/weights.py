"""`coefs_` and `intercepts_`, which users read, change and assign as with scikit-learn's own."""

import operator
from itertools import chain
from typing import Any

import numpy as np

from fastopt.models.mlp import MLP

_LOSSES = {"identity": "squared", "logistic": "logistic", "softmax": "softmax"}


def adopt(estimator: Any, model: MLP) -> None:
    """From now on the estimator's lists hold the model's own arrays."""
    params = list(model.params)
    estimator._model, estimator.coefs_, estimator.intercepts_ = model, params[::2], params[1::2]


def is_adopted(estimator: Any) -> bool:
    """Whether the estimator's attributes still describe its model."""
    if (model := getattr(estimator, "_model", None)) is None:
        return False
    params, coefs, intercepts = model.params, estimator.coefs_, estimator.intercepts_
    return (
        2 * len(coefs) == 2 * len(intercepts) == len(params)
        and all(map(operator.is_, [*coefs, *intercepts], params[::2] + params[1::2]))
        and model.activation == estimator.activation
        and model.loss == _LOSSES.get(estimator.out_activation_)
    )


def _loss_of(estimator: Any) -> str:
    if estimator.out_activation_ not in _LOSSES:
        raise ValueError(f"fastopt does not support out_activation_={estimator.out_activation_!r}")
    return _LOSSES[estimator.out_activation_]


def current_model(estimator: Any) -> MLP:
    """Arrays that the user has assigned are copied at each use, and are never written to."""
    if is_adopted(estimator):
        return estimator._model
    if not estimator.coefs_ or len(estimator.coefs_) != len(estimator.intercepts_):
        raise ValueError("coefs_ and intercepts_ must each have an array for every layer")
    layers = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    params = list(map(np.asarray, chain.from_iterable(layers)))
    sizes = [len(params[0]), *(biases.size for biases in params[1::2])]
    dtype = np.float32 if params[0].dtype == np.float32 else np.float64
    model = MLP.blank(sizes, _loss_of(estimator), estimator.activation, dtype)
    model.params = params
    return model
