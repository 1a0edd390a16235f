"""One CSV file, Parquet file or data frame: its column names and a way to query it."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import duckdb

from fastopt.data.table.options import ReadOptions
from fastopt.data.table.sql import listed, literal, quoted

_TITLE_LINES = 12
_ENCODING_HINT = "Save it as UTF-8, or give --encoding utf-16 or --encoding latin-1."
_HINTS = {
    r"unicode|encod": _ENCODING_HINT,
    r"sniffing": "Check that it is a text table whose lines all end in the same way (LF or CRLF).",
    r"convert|is not a": (
        "If that value means missing, give it with --missing; if the column holds categories, "
        "name it with --text; for decimal commas, give --decimal ,"
    ),
}


def connect() -> Any:
    # Nothing is fetched, and nothing spills into the user's folder.
    settings = {"autoinstall_known_extensions": False, "temp_directory": ""}
    connection = duckdb.connect(config=settings)
    for setting in ("TimeZone='UTC'", "enable_progress_bar=false", "streaming_buffer_size='64MB'"):
        connection.execute(f"SET {setting}")
    return connection


@contextmanager
def explained(label: str) -> Iterator[None]:
    """Turn DuckDB's errors, which name the line and the value, into a user's error."""
    try:
        yield
    except (duckdb.Error, OSError) as error:
        if "INTERRUPT" in str(error) or "interrupted" in str(error):
            raise KeyboardInterrupt from None
        text = re.split(
            r"\n\s*(?:Possible|Column \S+ is being|The search space|LINE |file =)", str(error)
        )[0]
        lines = [line[:200] for line in text.splitlines() if line.strip()]
        text = re.sub(r"\b(Invalid Input|Conversion|IO) Error: ", "", "; ".join(lines[:5]))
        hint = next((h for cause, h in _HINTS.items() if re.search(cause, text, re.I)), "")
        raise ValueError(f"cannot read {label}: {text.rstrip('.')}. {hint}".strip()) from None


def match(wanted: str, names: Sequence[str]) -> str | None:
    """The column of this name; failing that, the only one that differs just in case."""
    if wanted.strip() in names:
        return wanted.strip()
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


class Source:
    """`types` maps each named column to its SQL type, which for CSV is always VARCHAR."""

    def __init__(
        self, connection: Any, given: Any, expected: list[str], options: ReadOptions
    ) -> None:
        self.connection, self._options = connection, options
        self.delimiter, self._skip = "", 0
        if isinstance(given, str | os.PathLike):
            self.label = os.fspath(given)
            if not os.path.isfile(given):
                raise FileNotFoundError(f"there is no file {given}")
            if self.label.lower().endswith((".xls", ".xlsx", ".zip", ".json", ".jsonl", ".npy")):
                raise ValueError(f"cannot read {given}: save the table as CSV or Parquet")
            self._path = literal(glob.escape(os.path.abspath(given)))
            parquet = self.label.lower().endswith((".parquet", ".pq"))
            self._from = f"read_parquet({self._path}, hive_partitioning=false)" if parquet else ""
        else:
            self.label, self._from = "the data frame", f"frame_{id(self)}"
            with explained(self.label):
                connection.register(self._from, given)
        with explained(self.label):
            header = self._typed_header() if self._from else self._find_header(expected)
        self._keys = self._keys_for([name for name, _ in header])
        self.types = {name: kind for name, kind in header if name}
        self.unnamed = len(header) - len(self.types)
        self.require(expected)

    def _keys_for(self, names: list[str]) -> list[str]:
        for name, count in Counter(name.casefold() for name in names if name).items():
            if count > 1:
                raise ValueError(f"{self.label} has {count} columns named {name!r}: rename them")
        return [name or f"\tcolumn {at + 1}" for at, name in enumerate(names)]

    def _typed_header(self) -> list[tuple[str, str]]:
        described = self.connection.execute(f"DESCRIBE FROM {self._from}").fetchall()
        index = re.compile(r"__index_level_\d+__")  # pandas' unnamed index
        return [("" if index.fullmatch(row[0]) else row[0].strip(), row[1]) for row in described]

    def _dialect(self) -> str:
        # Left to guess, DuckDB could take rows that start with # for comments.
        encoding = literal(self._options.encoding)
        return f"{self._path}, quote='\"', escape='\"', comment='', encoding={encoding}"

    def _find_header(self, expected: list[str]) -> list[tuple[str, str]]:
        """The header is the first line with a name that we expect. Lines above it are titles."""
        best: Any = None
        for skip in range(_TITLE_LINES):
            # Ragged rows are let through only here, so that reading can then name their line.
            options = f"{self._dialect()}, skip={skip}, all_varchar=true, ignore_errors=true"
            try:
                query = f"SELECT Delimiter FROM sniff_csv({options}, header=false)"
                delimiter = self.connection.execute(query).fetchall()[0][0]
                query = (
                    f"FROM read_csv({options}, header=false, delim={literal(delimiter)}) LIMIT 1"
                )
                first = self.connection.execute(query).fetchall()
                names = [(name or "").strip() for row in first for name in row]
            except duckdb.Error:
                if skip == 0:
                    raise
                continue
            found = sum(match(name, names) is not None for name in expected)
            named = sum(map(bool, names))
            rank = found, found > 0 and named > 1, 0 if found else named
            # A query passes over blank and ragged lines, so the same names may come up again.
            if best is None or rank > best[0] or names == best[3]:
                best = rank, skip, delimiter, names
            elif best[0][1]:
                break
        _, self._skip, self.delimiter, names = best
        if "\0" in "".join(names):
            raise ValueError(f"{self.label} is not {self._options.encoding} text. {_ENCODING_HINT}")
        return [(name, "VARCHAR") for name in names]

    def require(self, wanted: Sequence[str]) -> None:
        for name in wanted:
            if match(name, list(self.types)) is None:
                close = get_close_matches(name, self.types, 1)
                guess = f" Did you mean {close[0]!r}?" if close else ""
                columns = ", ".join(self.types) or "none"
                if len(self.types) == 1 and re.search(r"[,;\t]", columns):
                    guess = " Its lines do not split into equal fields: is a quote left open?"
                raise ValueError(
                    f"{self.label} has no column {name!r}.{guess} Its columns: {columns}"
                )

    def relation(self, doubles: Sequence[str] = (), mark: str = ".") -> str:
        """SQL for the table. In a CSV file, the parser itself reads `doubles` as numbers."""
        if self._from:
            return f"{self._from} t({', '.join(map(quoted, self._keys))})"
        numeric = set(doubles)
        kinds = (f"{literal(k)}: '{'DOUBLE' if k in numeric else 'VARCHAR'}'" for k in self._keys)
        return (
            f"read_csv({self._dialect()}, auto_detect=false, header=true, skip={self._skip}, "
            f"delim={literal(self.delimiter)}, columns={{{', '.join(kinds)}}}, strict_mode=true, "
            f"nullstr={listed(self._options.nulls)}, decimal_separator={literal(mark)}, "
            "hive_partitioning=false)"
        )
