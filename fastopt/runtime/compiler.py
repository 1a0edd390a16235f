"""How Numba compiles for the CPU: its options, and names under which no kernel can go stale."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from fastopt.runtime.kernel_cache import cached_address
from fastopt.runtime.sources import digest_of
from fastopt.support.locks import first_use
from fastopt.support.scalar import are_ours

# No fastmath flag at all. With "contract" or "reassoc" the optimiser chooses how to round, and it
# chooses differently in fresh and in cached code, so a resumed run would not repeat its bits.
# Where fused multiply-adds matter they are written out: see tiles.py.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

compiled = numba.njit(**OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# LLVM optimises a callee again inside each caller, so every level above a large one costs seconds.
spliced = numba.njit(**OPTIONS, inline="always")

_SIGNATURE = types.void(types.CPointer(types.int64))
_CAUSES = "Unknown attribute|Untyped global|>>> |Cannot unify|failed to unpack|Use of unsupported"
_loaded: list[Any] = []  # an address is good only while its function object lives


def _before_fork() -> None:
    """The program's own Numba code may be compiling too, and its child may then compile ours."""
    first_use.acquire()
    global_compiler_lock.acquire()


def _after_fork() -> None:
    global_compiler_lock.release()
    first_use.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def cache_key(functions: Sequence[Any]) -> str | None:
    return digest_of(each.__module__ for each in functions) if are_ours(*functions) else None


def _entry(words: Any) -> None:
    body(words)  # type: ignore[name-defined]  # noqa: F821


def compile_kernel(body: Callable[[Any], None], name: str, parts: Iterable[Any] = ()) -> int:
    """The address of `void body(int64_t* words)`. `name` must tell it from every other kernel.

    Numba keys its cache on a function's name, closure and own file, so it misses for closures
    over compiled functions and overlooks a change in a callee. Hence the cached function has no
    closure, finds `body` as a global, and is named after the source that it is made of: that of
    its own module and of the functions `parts`, with their imports. If one of those is the user's,
    it may call anything, so the kernel is not cached.
    """
    name = re.sub(r"\W", "_", name)
    body.__qualname__ = f"{name}_body"  # symbols of separately cached kernels must not clash
    entry = FunctionType(_entry.__code__, {"__name__": __name__, "body": compiled(body)})
    key = cache_key([body, *parts])
    entry.__qualname__ = f"{name}_{key}"
    with first_use:
        if key and (address := cached_address(entry, _SIGNATURE, OPTIONS, _loaded)):
            return address
        _loaded.append(kernel := numba.cfunc(_SIGNATURE, **OPTIONS)(entry))
    return int(kernel.address)


@contextmanager
def explaining(
    what: str, advice: str = "It is given plain numbers, one at a time"
) -> Iterator[None]:
    """Shorten Numba's pages of errors about a user's function to their cause."""
    try:
        yield
    except Exception as error:
        # numba-cuda has a class of this name of its own.
        if "NumbaError" not in [kind.__name__ for kind in type(error).__mro__]:
            raise
        lines = [line.strip() for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()]
        causes = [line for line in lines if re.match(_CAUSES, line)] or lines
        raise TypeError(f"{what} does not compile: {causes[-1][:200]}. {advice}") from None
