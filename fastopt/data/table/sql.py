"""Quoting for SQL. Names and values from users' files reach a query only through these."""

from collections.abc import Iterable


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def listed(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(literal, texts)) + "]"
