"""Why a loss was not finite. The fast path only notices that it was; this finds the cause."""

import numpy as np

from fastopt.data._order import Order
from fastopt.data.dataset import Dataset

_SCAN_BYTES = 1 << 23


class DataError(ValueError):
    """A row cannot be trained or predicted on."""


def refuse_first(
    bad: np.ndarray, values: np.ndarray, rows: np.ndarray, what: str, why: str
) -> None:
    """Raise for the first True in `bad`. `rows` numbers them as the underlying arrays do."""
    if bad.any():
        at, column = np.argwhere(bad.reshape(len(bad), -1))[0]
        place = f"row {rows[at]}" + (f", column {column}" if bad.ndim > 1 else "")
        raise DataError(f"{what} at {place} is {values.reshape(len(bad), -1)[at, column]}: {why}")


def check_labels(y: np.ndarray, rows: np.ndarray, loss: str, classes: int) -> None:
    if loss == "softmax":
        bad = ~((y >= 0) & (y < classes)) | (y.astype(np.float64) % 1 != 0)
        refuse_first(bad, y, rows, "the label", f"softmax needs integers from 0 to {classes - 1}")
    elif loss == "logistic":
        why = "the logistic loss needs labels from 0 to 1"
        refuse_first(~((y >= 0) & (y <= 1)), y, rows, "the label", why)


def find_bad_row(
    data: Dataset, order: Order, positions: range, loss: str, classes: int, dtype: np.dtype
) -> None:
    """Raise a DataError if a row at these positions explains a loss that is not finite."""
    size = _SCAN_BYTES // data.row_bytes + 1
    for start in positions[::size]:
        count = min(size, positions.stop - start)
        rows, arrays = order.rows(start, count), data.take(order, start, count)
        for what, values in zip(("the feature", "the target"), arrays, strict=False):
            why = "fill in or drop missing and infinite values"
            refuse_first(~np.isfinite(values), values, rows, what, why)
            too_large = np.abs(values.astype(np.float64)) > np.finfo(dtype).max
            refuse_first(too_large, values, rows, what, f"that is too large for {dtype}")
        if len(arrays) > 1:
            check_labels(arrays[1], rows, loss, classes)
