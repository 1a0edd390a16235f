"""`fit_table` as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastopt.data.dataset import Dataset
from fastopt.models.mlp import MLP


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _with_columns(X: Any, added: dict[str, np.ndarray]) -> Any:
    if hasattr(X, "assign"):
        return X.assign(**added)
    import pyarrow as pa

    table = pa.table(X.to_arrow() if hasattr(X, "to_arrow") else X)
    return pa.table([*table.columns, *added.values()], [*table.column_names, *added])


@dataclass(repr=False, eq=False, kw_only=True)
class _TableEstimator(BaseEstimator):
    """X is a data frame with columns of any kind, or an array of numbers. NaN means missing.

    The arguments are those of `fastopt.fit_table`. `model_` is its result.
    """

    effort: str = "default"
    time: str | None = None
    group: str | None = None
    loss: Any = None
    text: Any = ()
    drop: Any = ()
    hidden: Any = None
    epochs: int | None = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        if not _is_frame(X):
            options = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
            X = check_array(X, ensure_min_samples=4 if reset else 1, estimator=self, **options)
        # The model finds a frame's columns by name, in any order.
        if reset or not (_is_frame(X) and self.model_.encoding):
            validate_data(self, X, reset=reset, skip_check_array=True)
        if reset or _is_frame(X) == bool(self.model_.encoding):
            return X
        if _is_frame(X):
            return self._checked(np.asarray(X), reset)
        return dict(zip(self._names, X.T, strict=True))

    def _fit(self, X: Any, y: np.ndarray, weights: Any, task: str) -> None:
        from fastopt.tables.training import fit_table  # which needs the extra `cli`

        X, arrays = self._checked(X, True), [y]
        if weights is not None:
            arrays.append(
                column_or_1d(check_array(weights, ensure_2d=False, input_name="sample_weight"))
            )
        check_consistent_length(X, *arrays)
        options = self.get_params() | {"task": task, "progress": False}
        seed = options.pop("random_state")
        options["seed"] = int(
            seed if isinstance(seed, int) else check_random_state(seed).randint(2**31)
        )
        if not _is_frame(X):
            self.model_: MLP = fit_table(Dataset(X, *arrays), **options)
            return
        self._names = list(map(str, getattr(X, "column_names", X.columns)))
        longest = max(map(len, self._names), default=0)
        names = [name.ljust(longest + 1, "_") for name in ("target", "weight")][: len(arrays)]
        table = _with_columns(X, dict(zip(names, arrays, strict=True)))
        self.model_ = fit_table(table, names[0], weight=names[1] if arrays[1:] else None, **options)

    def _apply(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return getattr(self.model_, method)(self._checked(X, False))

    def _target(self, y: Any, dtype: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


class TableClassifier(ClassifierMixin, _TableEstimator):
    """[`fastopt.fit_table`][] for labels. It takes its arguments, with `random_state` for
    `seed`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "TableClassifier":
        check_classification_targets(y := self._target(y, None))
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class, so there is nothing to learn")
        self._fit(X, labels, sample_weight, "classification")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        chances = self._apply("predict_proba", X).astype(float)
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class TableRegressor(RegressorMixin, _TableEstimator):
    """[`fastopt.fit_table`][] for numbers. It takes its arguments, with `random_state` for
    `seed`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "TableRegressor":
        self._fit(X, self._target(y, np.float64), sample_weight, "regression")
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._apply("predict", X).astype(float)
