"""Whether data fits a network, and why a result was not finite.

The compiled loop only notices that a loss is not finite. Finding the cause is left to this file.
"""

import math
from typing import Any, NoReturn

import numpy as np

from fastopt.data._order import Order
from fastopt.data.dataset import Dataset
from fastopt.models.errors import refuse_first, refuse_targets
from fastopt.models.network import Network
from fastopt.models.standardize import scaling_of

_SCAN_BYTES = 1 << 23
_ARRAYS = "features", "targets", "weights"


def fitting(network: Network, given: Any, labelled: bool = True, empty: bool = False) -> Dataset:
    """`given` as a dataset that fits: features only, unless `labelled`."""
    if labelled and not (isinstance(given, Dataset) and len(given.sources) in (2, 3)):
        found = repr(given) if isinstance(given, Dataset) else type(given).__name__
        raise TypeError(f"expected Dataset(X, y) or Dataset(X, y, weights), got {found}")
    data = given if isinstance(given, Dataset) else Dataset(given)
    if network.encoding and data.encoding and network.encoding["id"] != data.encoding["id"]:
        raise ValueError(
            "this dataset's columns were encoded differently from those that the model "
            "knows: convert the table with like=model"
        )
    data = data if labelled or len(data.sources) == 1 else data.select(0)
    widths = network.inputs, network.targets, 1
    for at, source in enumerate(data.sources):
        if math.prod(source.shape) != widths[at]:
            raise ValueError(
                f"the {_ARRAYS[at]} have shape {(len(data), *source.shape)}, but "
                f"{network.architecture} needs {widths[at]} for each row"
            )
        if source.dtype.kind == "c":
            raise TypeError(f"the {_ARRAYS[at]} are complex; a model needs real numbers")
    if not (empty or len(data)):
        raise ValueError("the data has no rows")
    return data


def find_bad_row(network: Network, data: Dataset, order: Order, positions: range) -> None:
    """Raise a DataError if a row at these positions explains a loss that is not finite."""
    size, dtype = _SCAN_BYTES // data.row_bytes + 1, network.dtype
    for start in positions[::size]:
        count = min(size, positions.stop - start)
        rows, arrays = order.rows(start, count), data.take(order, start, count)
        for what, values in zip(("the feature", "the target"), arrays, strict=False):
            why = "fill in or drop missing and infinite values"
            refuse_first(~np.isfinite(values), values, rows, what, why)
            too_large = np.abs(values.astype(np.float64)) > np.finfo(dtype).max
            refuse_first(too_large, values, rows, what, f"that is too large for {dtype}")
        if len(arrays) > 1:
            refuse_targets(network.loss, network.outputs, arrays[1], rows)


def explain(network: Network, data: Dataset, order: Order, positions: range) -> NoReturn:
    """Raise the reason why these rows gave a result that is not finite."""
    find_bad_row(network, data, order, positions)
    if not network.is_finite():
        raise FloatingPointError("the model's weights are not finite")
    raise FloatingPointError(f"the model's weights and these rows overflow {network.dtype}")


def standardize(network: Network, data: Any) -> None:
    features = fitting(network, data, labelled=False)
    scaling = scaling_of(features)
    if not np.isfinite(scaling).all():
        explain(network, features, features.order(), range(len(features)))
    network.scaling = scaling
