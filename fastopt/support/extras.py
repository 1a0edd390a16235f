"""The message for an optional dependency that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{what} need fastopt's {extra} extra ({error}). "
            f"In fastopt's folder, run: pip install '.[{extra}]'. "
            f"With a wheel, put [{extra}] after its path"
        ) from error
