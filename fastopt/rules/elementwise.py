"""Refuses a rule that reaches for a whole tensor, of which it is given only one element."""

import dis
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

LIMIT = (
    "A rule sees one element at a time, as plain numbers: it can use arithmetic, comparisons, "
    "`math`, and helpers marked with fastopt.rules.scalar, but no sum or norm over a tensor. "
    "For those, give it a Mean phase"
)
# Numba takes several of these on one number, and gives that number back.
_OVER_ARRAYS = frozenset(
    "all amax amin any argmax argmin average count_nonzero cumprod cumsum dot einsum inner "  # noqa: SIM905
    "matmul max mean median min nanmax nanmean nanmedian nanmin nanprod nanstd nansum "
    "nanvar ndim norm outer percentile prod ptp quantile shape size sort std sum trace var "
    "vdot".split()
)


def _references(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Each global or enclosed name that the function reads, and each attribute of such a module."""
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    yield from (
        (each.__name__, each) for each in function.__defaults__ or () if hasattr(each, "__name__")
    )
    name, value = "", None
    for step in dis.get_instructions(function):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            name, value = step.argval, known.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            name, value = f"{name}.{step.argval}", getattr(value, step.argval, None)
        else:
            value = None
        if callable(value):
            yield name, getattr(value, "py_func", value)


def _array_calls(function: Any, seen: set[Any]) -> Iterator[str]:
    seen.add(function)
    for name, value in _references(function):
        home = str(getattr(value, "__module__", ""))
        if home.partition(".")[0] in ("numpy", "scipy"):
            if "linalg" in home or getattr(value, "__name__", "") in _OVER_ARRAYS:
                yield name
        elif isinstance(value, FunctionType) and value not in seen:
            yield from _array_calls(value, seen)


def check_elementwise(rule: str, function: Callable[..., Any]) -> None:
    plain = isinstance(function, FunctionType)
    if plain and (call := next(_array_calls(function, set()), None)):
        raise TypeError(f"the rule {rule} calls {call}. {LIMIT}")
