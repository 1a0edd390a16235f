"""The message for an optional dependency that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:  # the latter is numba-cuda on NumPy 2.5
        raise ImportError(
            f"{what} need fastopt's {extra} extra ({error}). "
            f"In fastopt's folder, run: pip install '.[{extra}]'"
        ) from error
