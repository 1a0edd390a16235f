"""What every kind of table offers: named columns, and their rows in order."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from fastopt.tables.limits import MOST_COLUMNS
from fastopt.tables.read.names import Names

STRING = pa.large_string()
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__")  # pandas' names


class Wanted(NamedTuple):
    """The columns that must be there, and what is known of the table that a model learnt from."""

    names: Sequence[str]
    layout: Sequence[str] = ()  # all of its columns, in order
    target: str | None = None
    had_header: bool = True
    encoding: str | None = None
    only: bool = False  # no other column will be read
    ticks: Collection[str] = ()  # for which version 1 read a Parquet file's durations as stored


class Hints(NamedTuple):
    """For a parser of text: the columns that it may read as numbers, and what is missing."""

    numbers: Collection[int] = ()
    decimal: str = "."
    nulls: Sequence[str] = ()
    multiline: Collection[int] | None = None  # the columns whose line breaks are meant; None: all


class Piece(NamedTuple):
    """Adjacent rows. `start` numbers the first from 0, so that a reader can check the order."""

    start: int
    columns: list[Any]


class Table:
    """`names.all` and `types` have an entry for each column: the file's, then its folders'."""

    delimiter = ""  # only a text file has one
    has_header, quotes_texts = True, False
    _indexes: Collection[str] = ()

    def __init__(
        self,
        label: str,
        fields: Sequence[tuple[str, Any]],
        wanted: Wanted,
        partitions: Mapping[str, str | None],
    ) -> None:
        if len(fields) > MOST_COLUMNS:
            raise ValueError(f"{label} has {len(fields):,} columns; the limit is {MOST_COLUMNS:,}")
        own = dict(fields)
        added = {name: value for name, value in partitions.items() if name not in own}
        self.label, self.width = label, len(fields)
        self.constants = dict(enumerate(added.values(), self.width))
        self.types = [kind for _, kind in fields] + [STRING] * len(added)
        reserved = [*wanted.names, *wanted.layout, *filter(None, [wanted.target])]
        self.names = Names([*(name for name, _ in fields), *added], reserved)
        for name in wanted.names:
            self.place(name)

    def place(self, name: str) -> int:
        places = self.names.places(name)
        if not places:
            raise ValueError(f"{self.label} has {self.names.lacking(name)}{self._advice()}")
        if len(places) > 1:
            raise ValueError(f"{self.label} has {len(places)} columns named {name!r}: rename them")
        return places[0]

    def name_of(self, name: str) -> str:
        """As this table spells it."""
        return self.names.all[self.place(name)]

    def _advice(self) -> str:
        return ""

    def is_index(self, name: str) -> bool:
        return name in self._indexes or bool(_SAVED_INDEX.fullmatch(name))

    def is_categorical(self, place: int) -> bool:
        return pa.types.is_dictionary(self.types[place])

    def declares(self, place: int) -> bool:
        """Whether somebody chose this column's type. A text file has no types."""
        return not self.delimiter and place < self.width

    def pieces(self, places: Sequence[int], hints: Hints, ahead: bool = True) -> Iterator[Piece]:
        """These columns of every row. With `ahead`, threads parse while the caller works."""
        own = [place for place in places if place < self.width] or [0]
        with explained(self.label):
            for start, columns in self._pieces(own, hints, ahead):
                found, rows = dict(zip(own, columns, strict=True)), len(columns[0])
                for place, value in self.constants.items():
                    found[place] = pa.repeat(pa.scalar(value, STRING), rows)
                yield Piece(start, [found[place] for place in places])

    def _pieces(self, places: Sequence[int], hints: Hints, ahead: bool) -> Iterator[Piece]:
        raise NotImplementedError


@contextmanager
def explained(label: str) -> Iterator[None]:
    """Name the file in the errors of Arrow and of the system."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read {label}: {' '.join(str(error).split())[:300]}") from None
