"""scikit-learn's checks outlast a small job, so they are skipped where they plainly would pass."""

import sys
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data


def _as_fitted(estimator: Any, X: Any) -> np.ndarray | None:
    """The floats of an array or a frame, if it has rows and just the columns that were fitted."""
    names, pandas = getattr(estimator, "feature_names_in_", None), sys.modules.get("pandas")
    if names is not None:
        if not (pandas and type(X) is pandas.DataFrame and X.columns.tolist() == names.tolist()):
            return None
        X = X.to_numpy()
    fits = type(X) is np.ndarray and X.shape[1:] == (getattr(estimator, "n_features_in_", -1),)
    return X if fits and X.dtype.kind == "f" and len(X) else None


def features(estimator: Any, X: Any) -> Any:
    """Not yet checked for NaN: the kernel does that as it reads, which saves a pass."""
    if (plain := _as_fitted(estimator, X)) is not None:
        return plain
    return validate_data(estimator, X, accept_sparse="csr", reset=False, ensure_all_finite=False)


def labelled(estimator: Any, X: Any, y: Any, first: bool, numeric: bool) -> tuple[Any, Any]:
    plain = None if first else _as_fitted(estimator, X)
    if plain is not None and type(y) is np.ndarray and y.shape == plain.shape[:1]:
        with np.errstate(all="ignore"):
            if y.dtype.kind in "biuf" and np.isfinite(plain.sum() + y.sum()):
                return plain, y
    options = {"accept_sparse": "csr", "multi_output": True, "y_numeric": numeric}
    return validate_data(estimator, X, y, reset=first, **options)


def check_settings(estimator: Any) -> None:
    """Again only if one has been assigned since."""
    given = [getattr(estimator, name) for name in estimator._parameter_constraints]
    known = estimator._checked
    if not (known and all(a is b for a, b in zip(given, known, strict=True))):
        estimator._validate_params()
        estimator._checked = given
