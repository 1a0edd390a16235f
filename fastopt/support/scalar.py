"""The decorator for mathematics that runs as plain Python and inside every kernel."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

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


def are_ours(*functions: Any) -> bool:
    """Whether none is a user's. Only then can a cache know when their code has changed."""
    return all(str(getattr(each, "__module__", "")).startswith("fastopt.") for each in functions)


def fresh_scalar(function: Any) -> Any:
    """A copy that Numba has not compiled yet."""
    if not isinstance(function, FunctionType):
        return function
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    copy = FunctionType(function.__code__, *parts)
    copy.__module__ = function.__module__
    return scalar(copy)
