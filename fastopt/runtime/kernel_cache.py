"""Numba's disk cache, made to survive damaged files and to serve from read-only folders."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target


def cache_folder() -> Path | None:
    """Where Numba keeps this package's kernels, if it can write anywhere."""
    try:
        return Path(caching.FunctionCache(cache_folder).cache_path)
    except (RuntimeError, OSError):
        return None


@cache
def _readers() -> list[Any]:
    """A class of cache for each of Numba's places. Its own pass over any that they cannot write."""
    usual = caching.InTreeCacheLocator, caching.UserWideCacheLocator
    readers = []
    for place in (caching.UserProvidedCacheLocator,) if numba.config.CACHE_DIR else usual:
        locator = type("Locator", (place,), {"ensure_cache_path": lambda self: None})
        files = type("Files", (caching.CompileResultCacheImpl,), {"_locator_classes": [locator]})
        readers.append(type("Reader", (caching.FunctionCache,), {"_impl_class": files}))
    return readers


def cached_address(entry: Any, signature: Any, options: Any, owners: list[Any]) -> int | None:
    """Of `entry` as a C function, loaded or else compiled and stored. None if neither can be done.

    The address is good while `owners` lives.
    """
    for reader in _readers():
        # A damaged file makes unpickling raise anything at all.
        with suppress(Exception), global_compiler_lock:
            if found := reader(entry).load_overload(signature, cpu_target.target_context):
                owners.append(found)
                return found.library.get_pointer_to_function(found.fndesc.llvm_cfunc_wrapper_name)
    for _ in range(2):
        try:
            owners.append(kernel := numba.cfunc(signature, cache=True, **options)(entry))
            return int(kernel.address)
        except NumbaError:
            raise
        except Exception:
            if not (folder := cache_folder()):
                break
            for path in folder.glob(f"*.{entry.__qualname__}-*"):
                with suppress(OSError):
                    path.unlink()
    return None
