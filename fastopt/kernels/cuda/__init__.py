"""The CUDA backend. Nothing here is imported until an array on a GPU is seen."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:  # the latter is numba-cuda on NumPy 2.5
        raise ImportError(
            f"arrays on a GPU need fastopt's cuda extra ({error}). "
            "In fastopt's folder, run: pip install '.[cuda]'"
        ) from error
