"""Device memory from torch's or CuPy's own pool, which may already hold all that is free."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

LIBRARIES = ("torch", "cupy")


class Borrowed(NamedTuple):
    array: Any
    address: int


def library_of(kind: type) -> str | None:
    homes = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((home for home in homes if home in LIBRARIES), None)


def empty(library: str, shape: tuple[int, ...], dtype: np.dtype, number: int) -> Borrowed:
    """It is ordered on the library's current stream."""
    module = import_module(library)
    if library == "torch":
        tensor = module.empty(shape, dtype=getattr(module, dtype.name), device=f"cuda:{number}")
        return Borrowed(tensor, tensor.data_ptr())
    with module.cuda.Device(number):
        array = module.empty(shape, dtype)
    return Borrowed(array, array.data.ptr)
