"""Whether data fits a network, and why a result was not finite.

The compiled loop only notices that a loss is not finite. Finding the cause is left to this file.
"""

import math
from typing import Any, NoReturn

import numpy as np

from fastopt.data._order import Order
from fastopt.data.blocks import sweep
from fastopt.data.dataset import Dataset
from fastopt.data.sparse import is_sparse
from fastopt.models.errors import refuse_first, refuse_targets
from fastopt.models.knots import knots_of
from fastopt.models.network import Network
from fastopt.models.standardize import scaling_of
from fastopt.support.services import service
from fastopt.support.team import ALONE, Team

_SCAN_BYTES = 1 << 22
_ARRAYS = "features", "targets", "weights"


def fitting(network: Network, given: Any, labelled: bool = True, empty: bool = False) -> Dataset:
    """`given` as a dataset that fits: features and ids only, unless `labelled`."""
    if labelled and not (isinstance(given, Dataset) and given.label_count in (1, 2)):
        found = repr(given) if isinstance(given, Dataset) else type(given).__name__
        raise TypeError(f"expected Dataset(X, y) or Dataset(X, y, weights), got {found}")
    data = given if isinstance(given, Dataset) else Dataset(given)
    data = _checked_features(network, data)
    data = data if labelled else data.inputs()
    if network.architecture.embeddings or data.has_ids:
        _check_fields(network, data)
    for at in range(1, 1 + data.label_count):
        _check_width(network, data, at)
    if not (empty or len(data)):
        raise ValueError("the data has no rows")
    return data


def _checked_features(network: Network, data: Dataset) -> Dataset:
    if network.encoding and data.encoding and network.encoding["id"] != data.encoding["id"]:
        raise ValueError(
            "this dataset's columns were encoded differently from those that the model "
            "knows: convert the table with like=model"
        )
    if network.recipe and not data.is_prepared:
        data = service("prepared")(network, data)
    _check_width(network, data, 0)
    return data


def _check_width(network: Network, data: Dataset, at: int) -> None:
    source = data.sources[at]
    if math.prod(source.shape) != (width := (network.inputs, network.targets, 1)[at]):
        raise ValueError(
            f"the {_ARRAYS[at]} have shape {(len(data), *source.shape)}, but "
            f"{network.architecture} needs {width} for each row"
        )
    if source.dtype.kind == "c":
        raise TypeError(f"the {_ARRAYS[at]} are complex; a model needs real numbers")


def _check_fields(network: Network, data: Dataset) -> None:
    tables = len(network.architecture.embeddings)
    if not data.has_ids:
        raise ValueError(
            f"the model has {tables} embeddings, so it needs ids=, by name, with as many fields: "
            "as in Dataset(X, y, ids=ids) or predict(X, ids=ids)"
        )
    if (fields := math.prod(data.sources[-1].shape)) != tables:
        raise ValueError(f"the ids have {fields} fields, but the model has {tables} embeddings")


def _refuse_numbers(values: Any, rows: np.ndarray, what: str, dtype: np.dtype) -> None:
    numbers, limit = values.data if is_sparse(values) else values, float(np.finfo(dtype).max)
    if not numbers.size or -limit <= float(numbers.min()) <= float(numbers.max()) <= limit:
        return
    if is_sparse(values):
        first = np.argmin(np.abs(numbers.astype(np.float64)) <= limit)
        at = np.searchsorted(values.indptr, first, "right") - 1
        values, rows = values[at : at + 1].toarray(), rows[at:]
    refuse_first(
        ~np.isfinite(values), values, rows, what, "fill in or drop missing and infinite values"
    )
    too_large = np.abs(values.astype(np.float64)) > limit
    refuse_first(too_large, values, rows, what, f"that is too large for {dtype}")


def _refuse_ids(network: Network, ids: np.ndarray, rows: np.ndarray) -> None:
    counts = np.array([count for count, _ in network.architecture.embeddings])
    ids = ids.reshape(len(ids), -1)
    if ids.min() < 0 or ids.max() >= counts.min():
        bad = (ids < 0) | (ids >= counts)
        why = f"that embedding has the ids 0 to {counts[bad.argmax() % len(counts)] - 1}"
        refuse_first(bad, ids, rows, "the id", why, "field")


def find_bad_row(network: Network, data: Dataset, order: Order, positions: range) -> None:
    """Raise a DataError if a row at these positions explains a loss that is not finite."""
    size = _SCAN_BYTES // data.row_bytes + 1
    for start in positions[::size]:
        count = min(size, positions.stop - start)
        rows, arrays = order.rows(start, count), data.take(order, start, count)
        _refuse_numbers(arrays[0], rows, "the feature", network.dtype)
        if data.has_ids:
            _refuse_ids(network, arrays[-1], rows)
        if data.label_count:
            _refuse_numbers(arrays[1], rows, "the target", network.dtype)
            refuse_targets(network.loss, network.outputs, arrays[1], rows)


def check_every_row(network: Network, data: Dataset, team: Team = ALONE) -> None:
    with data.reading(len(data), 0):
        find_bad_row(network, data, sweep(data, team=team), team.span(len(data)))


def explain(network: Network, data: Dataset, order: Order, positions: range) -> NoReturn:
    """Raise the reason why these rows gave a result that is not finite."""
    find_bad_row(network, data, order, positions)
    if not network.is_finite():
        raise FloatingPointError("the model's weights are not finite")
    raise FloatingPointError(f"the model's weights and these rows overflow {network.dtype}")


def standardize(network: Network, data: Any, team: Team = ALONE) -> None:
    """Numeric embeddings that have no knots yet take them from this data too."""
    features = data.select(0) if isinstance(data, Dataset) else Dataset(data)
    features = _checked_features(network, features).select(0)
    if not len(features):
        raise ValueError("the data has no rows")
    scaling = scaling_of(features, team)
    if not np.isfinite(scaling).all():
        explain(network, features, features.order(), range(len(features)))
    network.scaling = scaling
    choose_knots(network, features)


def choose_knots(network: Network, data: Dataset) -> None:
    if network.knots is None and network.architecture.numeric_embeddings:
        network.knots = knots_of(data, *network.architecture.numeric_shape[:2])
