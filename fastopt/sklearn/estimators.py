"""Labels and targets, as scikit-learn takes and gives them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target

from fastopt.sklearn.base import BaseMLP, steps_by_batches


def _dense(y: Any) -> np.ndarray:
    y = y.toarray() if hasattr(y, "toarray") else y
    return column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y


class MLPClassifier(ClassifierMixin, BaseMLP):
    """`sklearn.neural_network.MLPClassifier`, on fastopt."""

    classes_: np.ndarray

    _parameter_constraints = neural_network.MLPClassifier._parameter_constraints

    @available_if(steps_by_batches)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Any:
        """One epoch over these rows. The first call must list all `classes`."""
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._fit(X, y, sample_weight, incremental=True, classes=classes)

    def _encode(self, y: np.ndarray, first: bool, incremental: bool, classes: Any) -> Any:
        y = _dense(y)
        # For whole numbers the answer is known, and asking takes as long as a small `partial_fit`.
        whole = y.ndim == 1 and y.dtype.kind in "biu" and not first
        kind = "multiclass" if whole else type_of_target(y, input_name="y", raise_unknown=True)
        if kind not in ("binary", "multiclass", "multilabel-indicator"):
            raise ValueError(f"Unknown label type: {kind}. A classifier needs discrete classes.")
        found = np.arange(y.shape[1]) if y.ndim == 2 else np.unique(y)
        known = found if classes is None else np.unique(classes)
        if not first:
            if (classes is not None or not incremental) and not np.array_equal(
                known, self.classes_
            ):
                raise ValueError(f"the classes were {self.classes_} and are now {known}")
            known = self.classes_
        if not set(found.tolist()) <= set(known.tolist()):
            raise ValueError(
                f"`y` has classes not in `self.classes_`: {np.setdiff1d(found, known)}"
            )
        self.classes_ = known
        if y.ndim == 2:
            return y, "logistic", y.shape[1]
        labels = np.searchsorted(known, y).astype(np.min_scalar_type(len(known)))
        return (labels, "softmax", len(known)) if len(known) > 2 else (labels, "logistic", 1)

    def _validation_score(self, X: np.ndarray, y: np.ndarray, weights: Any = None) -> float:
        right = (self.model_.predict(X) == y).reshape(len(y), -1).all(axis=1)
        return float(np.average(right, weights=weights))

    def predict(self, X: Any) -> np.ndarray:
        labels = self._apply("predict", X)
        return labels if labels.ndim == 2 else self.classes_.take(labels, mode="clip")

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply("predict_proba", X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(repr=False, eq=False)
class _LossFirst:
    loss: str = "squared_error"


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossFirst):
    """`sklearn.neural_network.MLPRegressor`, on fastopt."""

    _parameter_constraints = neural_network.MLPRegressor._parameter_constraints

    def __post_init__(self) -> None:
        # Before scikit-learn 1.7 the layers came first, and programs still give them so.
        if isinstance(self.loss, tuple | list | int):
            if isinstance(self.hidden_layer_sizes, str):
                self.activation = self.hidden_layer_sizes
            self.loss, self.hidden_layer_sizes = _LossFirst.loss, self.loss

    @available_if(steps_by_batches)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """One epoch over these rows."""
        return self._fit(X, y, sample_weight, incremental=True)

    def _encode(self, y: np.ndarray, first: bool, incremental: bool, classes: Any) -> Any:
        y = _dense(y)
        if self.loss == "poisson" and (y < 0).any():
            raise ValueError(f"loss='poisson' needs targets of 0 or more, got {y.min()}")
        return (
            y,
            "poisson" if self.loss == "poisson" else "squared",
            1 if y.ndim == 1 else y.shape[1],
        )

    def _validation_score(self, X: np.ndarray, y: np.ndarray, weights: Any = None) -> float:
        return r2_score(y, self.model_.predict(X), sample_weight=weights)

    def predict(self, X: Any) -> np.ndarray:
        return self._apply("predict", X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
