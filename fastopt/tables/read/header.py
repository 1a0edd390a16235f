"""Which of a text file's first lines names its columns, and what separates them."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fastopt.support.options import option
from fastopt.tables.read.names import Names
from fastopt.tables.read.table import Wanted

TITLE_LINES = 12
TOP_LINES = 60
_DELIMITERS = ",\t;|"
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int  # above the first row of data
    spaced: bool = False  # a space stands between a delimiter and an opening quote


def _rows(
    lines: Sequence[str], delimiter: str, skip_spaces: bool = True
) -> Iterator[tuple[list[str], int]]:
    """Each row that is not blank, with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_spaces)
    with suppress(csv.Error):  # a field too long to be a name
        for row in reader:
            if len(row) > 1 or "".join(row).strip():
                yield row, reader.line_num


def _fit(rows: Sequence[Sequence[str]], width: int) -> bool:
    return 2 * sum(len(row) == width for row in rows) >= len(rows)


def _completed(header: Header, lines: Sequence[str]) -> Header:
    """With what the rows below it show."""
    rows, plain = (
        [row for row, _ in _rows(lines, header.delimiter, skip)] for skip in (True, False)
    )
    spaced = [[cell.strip() for cell in row] for row in rows] != [
        [cell.strip() for cell in row] for row in plain
    ]
    data = [row for row, _ in _rows(lines[header.lines :], header.delimiter)]
    trailing = bool(data) and all(row[len(header.names) :] == [""] for row in data)
    return header._replace(names=header.names + [""] * trailing, spaced=spaced)


def find_header(label: str, lines: Sequence[str], wanted: Wanted, vouched: bool) -> Header:
    """The header is the first line with the names that we expect. Lines above it are titles."""
    best, best_rank = Header([], ",", 0), (-1, False, False, 0)
    for skip in range(min(len(lines), TITLE_LINES)):
        for delimiter in _DELIMITERS:
            rows = list(islice(_rows(lines[skip:], delimiter), 4))
            if not rows:
                continue
            names, end = rows[0]
            found = sum(map(bool, map(Names(names).places, wanted.names)))
            named = sum(bool(name.strip()) for name in names)
            fits = _fit([row for row, _ in rows[1:]], len(names))
            rank = found, named > 1, fits, 0 if found else named
            if rank > best_rank:
                best, best_rank = Header(names, delimiter, skip + end), rank
        if best_rank[:3] == (len(wanted.names), True, True):
            break
    if best_rank[0] > 0 and not vouched and _may_be_data(best, lines, wanted):
        raise ValueError(
            f"line {best.lines} of {label} looks like data, and not like the names of columns: "
            f"give {option('header', False)}, and columns by their numbers from 0, "
            f"or else {option('header', True)}"
        )
    return _completed(best, lines)


def has_numbers(names: Sequence[str]) -> bool:
    return any(map(_NUMBER.fullmatch, names))


def _may_be_data(header: Header, lines: Sequence[str], wanted: Wanted) -> bool:
    """Whether a value in a file with no header merely equals the name that we looked for."""
    names, count = [name.strip() for name in header.names], len(header.names)
    rows = [row for row, _ in _rows(lines, header.delimiter) if len(row) == count]
    at = rows.index(header.names) if header.names in rows else 0
    above, others = rows[:at], [row for row in rows if row != header.names]
    if not others or (_counts_up(names) and not above and count > 2):
        return False
    places = {at for found in map(Names(names).places, wanted.names) for at in found}
    for at, name in enumerate(names):
        values = {row[at].strip() for row in others} - {""}
        numeric = 2 * sum(map(bool, map(_NUMBER.fullmatch, values))) > len(values)
        fits = name in values or (numeric and _NUMBER.fullmatch(name))
        if name and not fits and (numeric or at in places):
            return False
    return len(places) < 3  # so many names do not match by chance


def _counts_up(names: Sequence[str]) -> bool:
    """As the names that pandas gives to an array's columns do."""
    numbers = [name for name in names if name]
    return numbers == list(map(str, range(len(numbers))))


def number_columns(label: str, lines: Sequence[str], wanted: Wanted, vouched: bool) -> Header:
    """For a file with no header. A model's columns are taken to stand as they did in training."""
    best, best_rank = Header([], ",", 0), (False, False, 0)
    first: list[str] = []
    for delimiter in "\t;|,":
        rows = [row for row, _ in islice(_rows(lines, delimiter), 20)]
        width = len(rows[0]) if rows else 0
        rank = width > 1 and _fit(rows, width), all(len(row) == width for row in rows), width
        if delimiter == "," and all(_NUMBER.fullmatch(cell) for cell in first if "," in cell):
            rank = *rank[:2], 1  # beside another delimiter, those commas are decimal marks
        if rank > best_rank:
            best, best_rank = Header(list(map(str, range(width))), delimiter, 0), rank
            first = [cell.strip() for cell in rows[0]] if rows else []
    best = _completed(best, lines)
    if not (wanted.layout and best.names):
        return best
    for layout in (list(wanted.layout), [n for n in wanted.layout if n != wanted.target]):
        if len(layout) == len(best.names):
            if first == layout and not vouched:
                raise ValueError(
                    f"line 1 of {label} may be a header: "
                    f"give {option('header', True)} or {option('header', False)}"
                )
            return best._replace(names=layout)
    raise ValueError(
        f"{label} has {len(best.names)} columns. With no header it needs the "
        f"{len(wanted.layout)} of the training table, in their order, or all but the target"
    )
