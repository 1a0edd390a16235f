"""The error for a row that cannot be used, which names it."""

import numpy as np

from fastopt.models.loss import Loss


class DataError(ValueError):
    """A row cannot be trained or predicted on."""


def refuse_first(
    bad: np.ndarray, values: np.ndarray, rows: np.ndarray, what: str, why: str, axis: str = "column"
) -> None:
    """Raise for the first True in `bad`. `rows` numbers them as the underlying arrays do."""
    if bad.any():
        at, column = np.argwhere(bad.reshape(len(bad), -1))[0]
        place = f"row {rows[at]}" + (f", {axis} {column}" if bad.ndim > 1 else "")
        raise DataError(f"{what} at {place} is {values.reshape(len(bad), -1)[at, column]}: {why}")


def refuse_targets(loss: Loss, outputs: int, y: np.ndarray, rows: np.ndarray) -> None:
    bad, why = loss.invalid(y, outputs)
    refuse_first(bad, y, rows, loss.kind.noun, why)
