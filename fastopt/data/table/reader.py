"""Reads a source's columns as numbers or text, by what a sample of them shows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fastopt.data.table import spelling as sp
from fastopt.data.table.options import ReadOptions
from fastopt.data.table.source import Source, explained, match
from fastopt.data.table.spelling import BOOLEAN, DATE, NUMBER, TEXT, Spelling
from fastopt.data.table.sql import literal, quoted

_SAMPLE_CELLS = 60_000
_BATCH_CELLS = 1 << 21
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)")
_TEXTUAL = re.compile(r"VARCHAR|UUID|\"?NULL\"?|ENUM\(.*\)", re.DOTALL)
_TEMPORAL = re.compile(r"DATE|TIME[A-Z_ ]*|INTERVAL")


class Reader:
    """`known` gives the spellings that training found, for the columns that have one."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        options: ReadOptions,
        known: Mapping[str, Spelling],
    ) -> None:
        self.source, self._options = source, options
        source.require(names)
        self._columns = {name: match(name, list(source.types)) or name for name in names}
        texts = [n for n in names if _TEXTUAL.fullmatch(self._type(n))]
        with explained(source.label):
            self._samples = self._sample([n for n in texts if known.get(n) != Spelling(TEXT)])
            repeats = [self._columns[name] in values for name, values in self._samples.items()]
            if len(repeats) > 1 and all(repeats):
                raise ValueError(f"{source.label} repeats its header: give each part as a file")
            self._misfits = {name: sp.marks_that_fit(v) for name, v in self._samples.items()}
            self.spellings = {name: self._spell(name, known.get(name)) for name in names}

    def findings(self) -> dict[str, Spelling]:
        """The spellings of the columns that had values to judge by."""
        return {
            n: Spelling(s.kind, s.form)
            for n, s in self.spellings.items()
            if self._samples.get(n, True)
        }

    def _type(self, name: str) -> str:
        return self.source.types[self._columns[name]]

    def _text(self, name: str) -> str:
        column = f"{quoted(self._columns[name])}::VARCHAR"
        if self._type(name) in ("FLOAT", "DOUBLE"):  # a code 7 that pandas has turned into 7.0
            column = f"regexp_replace({column}, '\\.0$', '')"
        return sp.trimmed(column, self._options.nulls)

    def _sample(self, names: list[str]) -> dict[str, list[str]]:
        """Distinct values from the start of the file, or from further on where it has none."""
        samples: dict[str, list[str]] = {name: [] for name in names}
        self._padded: set[str] = set()
        rows, where = min(max(_SAMPLE_CELLS // max(len(names), 1), 200), 20_000), "true"
        while names:
            columns = ", ".join(
                f"{self._text(n)}, {quoted(self._columns[n])}::VARCHAR" for n in names
            )
            query = f"SELECT {columns} FROM {self.source.relation()} WHERE {where} LIMIT {rows}"
            table = self.source.connection.sql(query).to_arrow_table()
            for at, name in enumerate(names):
                clean, raw = table.column(2 * at), table.column(2 * at + 1)
                samples[name] = clean.drop_null().unique().to_pylist()
                if not clean.equals(raw):
                    self._padded.add(name)
            names = [name for name in names if not samples[name] and table.num_rows == rows]
            where = " OR ".join(f"({self._text(name)}) IS NOT NULL" for name in names)
        return samples

    def _spell(self, name: str, known: Spelling | None) -> Spelling:
        kind, sql_type = known and known.kind, self._type(name)
        if kind == TEXT:
            return Spelling(TEXT)
        if name not in self._samples:
            found = (
                DATE
                if _TEMPORAL.fullmatch(sql_type)
                else BOOLEAN
                if sql_type == "BOOLEAN"
                else NUMBER
            )
            if (found == NUMBER and not _NUMERIC.fullmatch(sql_type)) or (
                kind and (kind == DATE) != (found == DATE)
            ):
                raise ValueError(
                    f"column {name!r} of {self.source.label} has type {sql_type}, which cannot be "
                    f"read as a {kind or 'feature'}: convert it, or leave it out with --drop"
                )
            return Spelling(kind or found)
        values = self._samples[name]
        if kind == BOOLEAN or (not kind and sp.is_boolean(values)):
            return Spelling(BOOLEAN)
        fewest = min(self._misfits[name].values(), key=len)
        if kind == NUMBER or not (kind or fewest or self._is_numeric_date(values)):
            return self._number(name, known)
        dates = sp.formats_that_fit(self.source.connection, values, self._options.date_format)
        unread = min((misfits for misfits, _ in dates.values()), key=len, default=values)
        if kind == DATE or not unread or sp.is_mostly(values, unread):
            return Spelling(DATE, self._date_format(name, dates, known))
        return self._number(name, known) if sp.is_mostly(values, fewest) else Spelling(TEXT)

    def _is_numeric_date(self, values: list[str]) -> bool:
        """Such as 20240131, which is a number unless the user's format says otherwise."""
        given = self._options.date_format
        dates = sp.formats_that_fit(self.source.connection, values, given) if given else {}
        return given in dates and not dates[given][0]

    def _number(self, name: str, known: Spelling | None) -> Spelling:
        """Values such as 1,234 fit both marks. Other columns or training decide, or the user."""
        values, misfits = self._samples[name], self._misfits[name]
        marks = [m for m in ".," if len(misfits[m]) == min(map(len, misfits.values()))]
        shown = {
            m for fits in self._misfits.values() for m in ".," if not fits[m] and any(fits.values())
        }
        doubtful = next((value for value in values if re.search(r"\d[.,]\d", value)), None)
        if self._options.decimal:
            mark = self._options.decimal
        elif len(marks) == 1 or len(shown) == 1:
            mark = marks[0] if len(marks) == 1 else shown.pop()
        elif known and known.form:
            mark = known.form
        elif doubtful is None or ("," not in doubtful and self.source.delimiter != ";"):
            mark = "." if doubtful else ""  # nothing is learnt from whole numbers
        else:
            raise ValueError(
                f"{doubtful!r} in column {name!r} of {self.source.label} can be read in two ways: "
                "say which is the decimal mark, with --decimal . or --decimal ,"
            )
        native = self.source.delimiter not in ("", mark) and name not in self._padded
        return Spelling(NUMBER, mark, native and sp.is_plain(values, mark or "."))

    def labels_are_text(self, name: str, classifying: bool) -> bool:
        """Whether a target's values must keep their spelling, as 01 and 1.10 must."""
        values, kind = self._samples.get(name, []), self.spellings[name].kind
        if kind == TEXT and values:
            misfits = min(self._misfits[name].values(), key=len)
            if len(values) - len(misfits) > len(misfits):
                raise ValueError(
                    f"the target {name!r} of {self.source.label} holds numbers, and also "
                    f"{misfits[0]!r}: give that with --missing, or name the target with --text"
                )
        odd = r"0\d.*" + r"|.*[.,]\d*[1-9].*|\d{16,}" * classifying
        return kind == BOOLEAN or (kind == NUMBER and any(re.fullmatch(odd, v) for v in values))

    def _date_format(self, name: str, dates: dict[str, Any], known: Spelling | None) -> str:
        fewest = min((len(misfits) for misfits, _ in dates.values()), default=0)
        forms = [form for form, (misfits, _) in dates.items() if len(misfits) == fewest]
        if len({dates[form][1] for form in forms}) <= 1 and not (known and known.form in forms):
            return forms[0] if forms else self._options.date_format or sp.ISO
        for preferred in (self._options.date_format, known and known.form):
            if preferred in forms:
                return str(preferred)
        raise ValueError(
            f"dates such as {self._samples[name][0]!r} in column {name!r} of {self.source.label} "
            f"can be read in two ways: give --date-format {' or '.join(map(repr, forms))}"
        )

    def _expression(self, name: str, doubles: set[str]) -> str:
        column, spelling = quoted(self._columns[name]), self.spellings[name]
        if spelling.kind == TEXT:
            return self._text(name)
        if name in doubles or name not in self._samples:
            return f"epoch({column})::DOUBLE" if spelling.kind == DATE else f"{column}::DOUBLE"
        text = self._text(name)
        problem = literal(f'" in column {name!r} is not a {spelling.kind} like the others')
        refusal = f"error('\"' || {text} || {problem})"
        value = f"coalesce({sp.reading(text, spelling)}, {refusal})"
        return f"CASE WHEN ({text}) IS NOT NULL THEN {value} END"

    def batches(self) -> Iterator[dict[str, Any]]:
        """In file order: float64 arrays with NaN for missing values, and Arrow arrays of text."""
        plain = {name: s.form or "." for name, s in self.spellings.items() if s.plain}
        mark = max(".,", key=list(plain.values()).count)
        doubles = {name for name, form in plain.items() if form == mark}
        relation = self.source.relation([self._columns[name] for name in doubles], mark)
        columns = ", ".join(self._expression(name, doubles) for name in self.spellings)
        rows, done = min(max(_BATCH_CELLS // len(self.spellings), 256), 1 << 16), 0
        with explained(self.source.label):
            query = self.source.connection.sql(f"SELECT {columns} FROM {relation}")
            for batch in query.to_arrow_reader(rows):
                pairs = zip(self.spellings, batch.columns, strict=True)
                yield {name: self._checked(name, column, done) for name, column in pairs}
                done += batch.num_rows

    def _checked(self, name: str, column: Any, done: int) -> Any:
        if self.spellings[name].kind == TEXT:
            self._check_quotes(name, column, done)
            return column
        values = column.to_numpy(zero_copy_only=False)
        if self.spellings[name].kind == NUMBER and (codes := self._options.missing_numbers):
            values = np.where(np.isin(values, codes), np.nan, values)
        huge = np.abs(values) > 1e38  # beyond float32
        if huge.any():
            raise ValueError(
                f"column {name!r} of {self.source.label} is {values[huge][0]} in data row "
                f"{done + huge.argmax() + 1}: replace it, or give it with --missing"
            )
        return values

    def _check_quotes(self, name: str, column: Any, done: int) -> None:
        """Two stray quotes make valid CSV, in which one field swallows the rows between them."""
        if not self.source.delimiter or any(match(each, [name]) for each in self._options.text):
            return
        gaps = len(self.source.types) + self.source.unnamed - 1
        for at in pc.indices_nonzero(pc.greater(pc.count_substring(column, "\n"), 2)).to_pylist():
            inner = column[at].as_py().split("\n")[1:-1]
            if gaps and all(line.count(self.source.delimiter) == gaps for line in inner):
                raise ValueError(
                    f"column {name!r} of {self.source.label} holds {len(inner)} whole rows in data "
                    f"row {done + at + 1}: close its quote, or if that is meant, give --text"
                )
