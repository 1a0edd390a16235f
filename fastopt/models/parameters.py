"""A model's arrays."""

from typing import Any

import numpy as np


class Parameters(list[np.ndarray]):
    """Assigning to an entry copies into it, because kernels and optimizers hold its address."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            for at, item in zip(range(len(self))[index], value, strict=True):
                self[at] = item
        elif np.shape(value) != self[index].shape:
            raise ValueError(f"expected shape {self[index].shape}, got {np.shape(value)}")
        else:
            self[index][...] = value
