"""`Rows`: the gradient of a few rows of a table."""

from typing import Any

import numpy as np

from fastopt.runtime._views import layout_of
from fastopt.runtime.devices import device_for

MOST_PICKS = 1 << 28  # so that places in the table that groups them fit 32 bits


class Rows:
    """A gradient that is `values[i]` at the row `indices[i]`. An index may repeat.

    Only these rows of the parameter and of its state change, so a step costs what they cost.

    Args:
        indices: Up to 2²⁸ integers along the parameter's first axis.
        values: A row for each index, in the parameter's dtype.
    """

    __slots__ = "indices", "values"

    def __init__(self, indices: Any, values: Any) -> None:
        self.indices, self.values = indices, values

    def __repr__(self) -> str:
        return f"Rows({self.indices!r}, {self.values!r})"


class RowBuffer(Rows):
    """Rows that compiled code writes anew before each step. `count[0]` of them are in use.

    With `places` and `scales`, the gradient at `indices[i]` is `scales[i] * values[places[i]]`.
    """

    __slots__ = "count", "places", "scales"

    def __init__(
        self,
        indices: np.ndarray,
        values: np.ndarray,
        count: np.ndarray,
        places: np.ndarray | None = None,
        scales: np.ndarray | None = None,
    ) -> None:
        super().__init__(indices, values)
        self.count, self.places, self.scales = count, places, scales

    def copy(self) -> Rows:
        used = slice(int(self.count[0]))
        if self.places is None or self.scales is None:
            return Rows(self.indices[used].copy(), self.values[used].copy())
        values = self.values[self.places[used]]
        values *= self.scales[used, None]
        return Rows(self.indices[used].copy(), values)


def indices_on_host(indices: Any) -> np.ndarray:
    """An error's text reads on from the name of the indices."""
    if getattr(indices, "is_cpu", False):  # torch takes long to deny that it is on a GPU
        indices = indices.detach().numpy()
    elif type(indices) is not np.ndarray and hasattr(indices, "__cuda_array_interface__"):
        indices = device_for(layout_of(indices)[0]).get(indices)
    array = np.asarray(indices)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"have dtype {array.dtype}; expected integers")
    if array.ndim != 1:
        raise ValueError(f"have shape {array.shape}; expected one axis")
    if len(array) > MOST_PICKS:
        raise ValueError(f"are {len(array):,}; the limit is {MOST_PICKS:,}")
    return array
