"""The decorator for mathematics that runs as plain Python and inside every kernel."""

from collections.abc import Callable
from typing import TypeVar

import numba  # noqa: F401 (threads that enter by different submodules find it half loaded)
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])

_registered: set[Callable[..., object]] = set()


def scalar(function: Function) -> Function:
    """Let Numba code, on the CPU or on CUDA, call `function`. It stays a plain function."""
    if function not in _registered:
        register_jitable(error_model="numpy", forceinline=True)(function)
        _registered.add(function)
    return function
