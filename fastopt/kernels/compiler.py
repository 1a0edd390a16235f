"""How Numba compiles for the CPU: its options, and a disk cache that cannot go stale."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba import types

# No fastmath flag at all. With "contract" or "reassoc" the optimiser chooses how to round, and it
# chooses differently in fresh and in cached code, so a resumed run would not repeat its bits.
# Where fused multiply-adds matter they are written out: see tiles.py.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

compiled = numba.njit(**OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True)

_loaded: list[Any] = []  # an address is good only while its function object lives


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _entry(words: Any) -> None:
    body(words)  # type: ignore[name-defined]  # noqa: F821


def compile_kernel(body: Callable[[Any], None], name: str, *, store: bool = True) -> int:
    """The address of `void body(int64_t* words)`. `name` must tell it from every other kernel.

    Numba keys its cache on a function's name, closure and own file, so it misses for closures
    over compiled functions and overlooks a change in a callee. Hence the cached function has no
    closure, finds `body` as a global, and is named after all of the package's source.
    """
    body.__qualname__ = f"{name}_body"  # symbols of separately cached kernels must not clash
    entry = FunctionType(_entry.__code__, {"__name__": __name__, "body": compiled(body)})
    entry.__qualname__ = f"{name}_{_source_digest()}"
    signature = types.void(types.CPointer(types.int64))
    try:
        kernel = numba.cfunc(signature, cache=store, **OPTIONS)(entry)
    except (RuntimeError, OSError):  # no cache folder can be written to
        kernel = numba.cfunc(signature, **OPTIONS)(entry)
    _loaded.append(kernel)
    return int(kernel.address)
