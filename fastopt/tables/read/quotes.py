"""Two stray quotes make valid CSV, in which one field swallows the rows between them."""

from typing import Any

import pyarrow.compute as pc


def swallowed_rows(texts: Any, place: int, width: int, delimiter: str) -> tuple[bytes, int] | None:
    """The first line of a text in column `place` that looks like rows, and how many it hides."""
    gaps = width - 1
    for at in pc.indices_nonzero(pc.match_substring_regex(texts, "[\r\n]")).to_pylist():
        lines = texts[at].as_py().encode().splitlines()
        first, *counts = [line.count(delimiter.encode()) for line in lines]
        # Its lines would be the rest of one row, some whole rows, and the start of another.
        exact = [first, *counts] == [gaps - place, *[gaps] * (len(counts) - 1), place]
        if gaps * len(counts) > 2 and (exact or (len(counts) > 2 and set(counts[:-1]) == {gaps})):
            return lines[0], len(counts)
    return None
