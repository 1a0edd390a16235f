"""`coefs_` and `intercepts_`, which users read, change and assign as with scikit-learn's own."""

import operator
from typing import Any

import numpy as np

from fastopt.models.architecture import Architecture
from fastopt.models.mlp import MLP, model_of, network_of
from fastopt.models.network import Network
from fastopt.sklearn.conventions import LOSSES


def blank_model(sizes: Any, loss: str, activation: str, dtype: Any) -> MLP:
    """Its parameters are zeros, in float32 for float32 data and else in float64."""
    dtype = np.float32 if dtype == np.float32 else np.float64
    return model_of(Network(Architecture.checked(sizes, loss, activation, dtype)))


def adopt(estimator: Any, model: MLP) -> None:
    """From now on the estimator's lists hold the model's own arrays."""
    own, estimator._model = network_of(model).by_role, model
    estimator.coefs_, estimator.intercepts_ = list(own["weights"]), list(own["biases"])


def _same_arrays(given: Any, own: list[np.ndarray]) -> bool:
    return len(given) == len(own) and all(map(operator.is_, given, own))


def is_adopted(estimator: Any) -> bool:
    """Whether the estimator's attributes still describe its model."""
    if (model := getattr(estimator, "_model", None)) is None:
        return False
    own = network_of(model).by_role
    return (
        _same_arrays(estimator.coefs_, own["weights"])
        and _same_arrays(estimator.intercepts_, own["biases"])
        and model.activation == estimator.activation
        and model.loss == LOSSES.get(estimator.out_activation_)
    )


def _loss_of(estimator: Any) -> str:
    if estimator.out_activation_ not in LOSSES:
        raise ValueError(f"fastopt does not support out_activation_={estimator.out_activation_!r}")
    return LOSSES[estimator.out_activation_]


def current_model(estimator: Any) -> MLP:
    """Arrays that the user has assigned are copied at each use, and are never written to."""
    if is_adopted(estimator):
        return estimator._model
    if not estimator.coefs_ or len(estimator.coefs_) != len(estimator.intercepts_):
        raise ValueError("coefs_ and intercepts_ must each have an array for every layer")
    first = np.asarray(estimator.coefs_[0])
    sizes = [len(first), *map(np.size, estimator.intercepts_)]
    model = blank_model(sizes, _loss_of(estimator), estimator.activation, first.dtype)
    named = model.named_params
    named["weights"][:], named["biases"][:] = estimator.coefs_, estimator.intercepts_
    return model
