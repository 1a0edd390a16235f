"""Names an option in a message as its reader writes it: as a keyword, or as a command's flag."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_as_flags = False  # for the whole process, because other threads read tables too


@contextmanager
def as_flags() -> Iterator[None]:
    global _as_flags
    earlier, _as_flags = _as_flags, True
    try:
        yield
    finally:
        _as_flags = earlier


def option(name: str, value: Any = None) -> str:
    """
    >>> option("date_format"), option("header", False), option("task", "regression")
    ('date_format=', 'header=False', "task='regression'")
    >>> with as_flags():
    ...     option("date_format"), option("header", False), option("task", "regression")
    ('--date-format', '--no-header', '--task regression')
    """
    if not _as_flags:
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = "--" + "no-" * (value is False) + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    return f"{flag} {value!r}" if " " in str(value) else f"{flag} {value}"
