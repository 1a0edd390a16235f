"""Drop-in replacements for scikit-learn's multi-layer perceptrons, and estimators for tables."""

from fastopt.sklearn.estimators import MLPClassifier, MLPRegressor
from fastopt.sklearn.tables import TableClassifier, TableRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "TableClassifier", "TableRegressor"]
