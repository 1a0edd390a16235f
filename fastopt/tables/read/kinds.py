"""Decides what kind each column of a table is, by its type and by a sample of its text."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastopt.support.options import option
from fastopt.tables.read import spelling as sp
from fastopt.tables.read.cells import as_texts, kind_of
from fastopt.tables.read.dates import ISO, formats_that_fit
from fastopt.tables.read.header import has_numbers
from fastopt.tables.read.options import MARKERS, ReadOptions
from fastopt.tables.read.spelling import BOOLEAN, DATE, NUMBER, TEXT, Spelling
from fastopt.tables.read.table import Hints, Table

_SAMPLE_CELLS = 60_000
_LONGEST = 200  # no number or date is longer, so the rest of a text tells nothing more
_LONG = re.compile(r"(-?\d{16,})(?:\.0+)?", re.ASCII)
_HAS_MARK = re.compile(r"\d[.,]\d")


class Sample:
    """Distinct values from the start of each text column, or from further on where it has none.

    `others` are the tables read with it, whose folders name more values of its partitions.
    Columns that are `known` to be text need no sample.
    """

    def __init__(
        self,
        source: Table,
        names: Sequence[str],
        options: ReadOptions,
        others: Sequence[Table],
        known: Mapping[str, Spelling],
    ) -> None:
        self.source, self._options = source, options
        self._places = {name: source.place(name) for name in names}
        self._missing = {*MARKERS, *options.missing}
        self._marked: set[str] = set()  # the columns with padding, or with text for a gap
        self._values: dict[str, list[str]] = {}
        texts = [name for name in names if kind_of(self._type(name)) == TEXT]
        texts = [name for name in texts if known.get(name) != Spelling(TEXT)]
        self._read([name for name in texts if self._places[name] < source.width])
        for name in texts:
            if self._places[name] >= source.width:
                found = [other.constants.get(other.place(name)) for other in others]
                self._values[name] = self._distinct(name, pa.array(found, pa.string()))
        self._long = self._long_integers([name for name in names if name not in known])
        headings = [source.name_of(name) for name in self._values]
        repeated = all(map(list.__contains__, self._values.values(), headings))
        if len(headings) > 1 and repeated and source.delimiter and not has_numbers(headings):
            raise ValueError(f"{source.label} repeats its header: give each part as a file")
        self._misfits = {name: sp.marks_that_fit(v) for name, v in self._values.items()}

    def _type(self, name: str) -> Any:
        return self.source.types[self._places[name]]

    def _distinct(self, name: str, column: Any) -> list[str]:
        raw = set(found := as_texts(column).unique().to_pylist())
        trimmed = (text.strip(sp.SPACES).replace("\u00a0", " ") for text in found if text)
        values = [text[:_LONGEST] for text in trimmed if text and text not in self._missing]
        if raw - {None} != set(values):
            self._marked.add(name)
        return values

    def _read(self, names: list[str]) -> None:
        self._values |= {name: [] for name in names}
        wanted, done = min(max(_SAMPLE_CELLS // max(len(names), 1), 200), 20_000), 0
        while names:  # a second time only for columns that start empty, and then with threads
            places, waiting = [self._places[name] for name in names], set(names)
            with closing(self.source.pieces(places, Hints(), ahead=done > 0)) as pieces:  # type: ignore[type-var]
                for start, columns in pieces:
                    for name, column in zip(names, columns, strict=True):
                        if name in waiting and column.null_count < len(column):
                            part = column[: wanted - start] if not done else column
                            found = self._values[name] + self._distinct(name, part)
                            self._values[name] = list(dict.fromkeys(found))[:wanted]
                    if done or start + len(columns[0]) >= wanted:
                        waiting = {name for name in waiting if not self._values[name]}
                        if not (done and waiting):
                            break
                else:
                    return
            names, done = [name for name in names if name in waiting], wanted

    def _long_integers(self, names: list[str]) -> set[str]:
        """The columns whose first values would not stay distinct as float64s, and so are ids."""
        typed = [n for n in names if self._type(n) in (pa.int64(), pa.uint64())]
        found = {
            name: [int(m[1]) for m in map(_LONG.fullmatch, self._values.get(name, ())) if m]
            for name in names
        }
        if typed and self.source.declares(self._places[typed[0]]):
            pieces: Any = self.source.pieces([self._places[n] for n in typed], Hints(), ahead=False)
            with closing(pieces):
                for name, column in zip(typed, next(pieces, (0, ()))[1], strict=False):
                    ends = pc.min_max(column).as_py().values()
                    if max(abs(end or 0) for end in ends) > 2**53:
                        found[name] = column.drop_null().unique().to_pylist()
        return {name for name, own in found.items() if len(set(map(float, own))) < len(set(own))}

    def has_values(self, name: str) -> bool:
        return bool(self._values.get(name, True))

    def is_categorical(self, name: str) -> bool:
        return self.source.is_categorical(self._places[name])

    def spelling(self, name: str, known: Spelling | None) -> Spelling:
        """`known` is what training, an earlier file or the user has settled."""
        kind, stored = known and known.kind, kind_of(self._type(name))
        if stored is None or (kind and kind != TEXT != stored and not self._agree(name, known)):
            raise ValueError(
                f"column {name!r} of {self.source.label} has type {self._type(name)}, which cannot "
                f"be read as a {kind or 'feature'}: convert it, "
                f"or leave it out with {option('drop')}"
            )
        declared = self.is_categorical(name) and self.has_values(name)
        if kind == TEXT or (not kind and (declared or name in self._long)):
            return Spelling(TEXT)
        if stored != TEXT:
            return Spelling(kind or stored, known.form if known and kind == DATE != stored else "")
        values = self._values[name]
        if kind == BOOLEAN or (not kind and sp.is_boolean(values)):
            return Spelling(BOOLEAN)
        fewest = min(self._misfits[name].values(), key=len)
        if kind == NUMBER or not (kind or fewest or self._is_numeric_date(values)):
            return (
                Spelling(TEXT)
                if not kind and self._holds_codes(name)
                else self._number(name, known)
            )
        given = [form for form in (self._options.date_format, known and known.form) if form]
        dates = formats_that_fit(values, given)
        unread = min((misfits for misfits, _ in dates.values()), key=len, default=values)
        if kind == DATE or not unread or sp.is_mostly(values, unread):
            return Spelling(DATE, self._date_format(name, dates, given))
        return self._number(name, known) if sp.is_mostly(values, fewest) else Spelling(TEXT)

    def _agree(self, name: str, known: Any) -> bool:
        """Whether a typed column can stand for one of a known kind."""
        stored = self._type(name)
        if known.kind != DATE:
            return kind_of(stored) != DATE
        # Version 1 encodings hold durations as dates, and pandas reads 20240131 as a number.
        written = kind_of(stored) == NUMBER and known.form.startswith("%")
        return kind_of(stored) == DATE or pa.types.is_duration(stored) or written

    def _holds_codes(self, name: str) -> bool:
        """Any reader would have made numbers of plain ones, so if they are text, that is meant."""
        values = self._values[name]
        if sp.is_padded_code(values):
            return True
        if not (values and self.source.declares(self._places[name]) and sp.is_plain(values, ".")):
            return False
        # A gap written as " " or "?" leaves measurements as text though nobody chose that.
        return name not in self._marked or all(map(str.isdecimal, values))

    def _is_numeric_date(self, values: list[str]) -> bool:
        """Such as 20240131, which is a number unless the user's format says otherwise."""
        given = self._options.date_format
        dates = formats_that_fit(values, [given]) if given else {}
        return given in dates and not dates[given][0]

    @cached_property
    def _marks_shown(self) -> list[str]:
        """The decimal marks of the columns that can be read in only one way."""
        fits = self._misfits.values()
        shown = [m for m in ".," if any(not each[m] and any(each.values()) for each in fits)]
        # Between commas, "3,5" is as likely a list, so it does not speak for other columns.
        return [] if shown == [self.source.delimiter] else shown

    def _number(self, name: str, known: Spelling | None) -> Spelling:
        """Values such as 1,234 fit both marks. Other columns or training decide, or the user."""
        values, misfits = self._values[name], self._misfits[name]
        marks = [m for m in ".," if len(misfits[m]) == min(map(len, misfits.values()))]
        doubtful = next(filter(_HAS_MARK.search, values), None)
        if self._options.decimal:
            mark = self._options.decimal
        elif len(marks) == 1 or len(self._marks_shown) == 1:
            mark = marks[0] if len(marks) == 1 else self._marks_shown[0]
        elif known and known.form:
            mark = known.form
        elif doubtful is None or ("," not in doubtful and self.source.delimiter != ";"):
            mark = "." if doubtful else ""  # nothing is learnt from whole numbers
        else:
            raise ValueError(
                f"{doubtful!r} in column {name!r} of {self.source.label} can be read in two ways: "
                "say which is the decimal mark, "
                f"with {option('decimal', '.')} or {option('decimal', ',')}"
            )
        return Spelling(NUMBER, mark, sp.is_plain(values, mark or "."))

    def _date_format(self, name: str, dates: Mapping[str, Any], preferred: list[str]) -> str:
        fewest = min((len(misfits) for misfits, _ in dates.values()), default=0)
        forms = [form for form, (misfits, _) in dates.items() if len(misfits) == fewest]
        # A given or learnt format that reads some values is never outvoted by a slip.
        if chosen := [form for form in preferred if form in dates or not forms]:
            return min(chosen, key=lambda form: len(dates[form][0]) if dates else 0)
        if len({dates[form][1] for form in forms}) <= 1:
            return forms[0] if forms else ISO
        raise ValueError(
            f"dates such as {self._values[name][0]!r} in column {name!r} of {self.source.label} "
            f"can be read in two ways: give "
            + " or ".join(option("date_format", form) for form in forms)
        )

    def target_spelling(self, name: str, task: str | None) -> Spelling:
        """Labels keep their spelling where a number would lose it, as 01 and 1.10 would."""
        values, stored = self._values.get(name, []), kind_of(self._type(name))
        if stored == BOOLEAN and task != "regression":
            return Spelling(TEXT, BOOLEAN)  # so that predictions are booleans again
        if stored == NUMBER:
            return Spelling(NUMBER)
        found = self.spelling(name, None)
        misfits = min(self._misfits[name].values(), key=len) if values else []
        if found.kind == TEXT and values and not misfits:
            fractions = not (task or self.is_categorical(name)) and any(
                map(_HAS_MARK.search, values)
            )
            return self._number(name, None) if task == "regression" or fractions else found
        if found.kind == TEXT and len(values) > 2 * len(misfits) and not self.is_categorical(name):
            raise ValueError(
                f"the target {name!r} of {self.source.label} holds numbers, and also "
                f"{misfits[0]!r}: give that with {option('missing')}, "
                f"or name the target with {option('text')}"
            )
        odd = r"0\d.*" + r"|.*[.,]\d*[1-9].*|\d{16,}" * (task == "classification")
        spelled = found.kind == NUMBER and any(re.fullmatch(odd, value) for value in values)
        return (
            Spelling(TEXT) if (spelled or found.kind == BOOLEAN) and task != "regression" else found
        )


def spell_all(
    samples: Sequence[Sample], names: Sequence[str], known: Mapping[str, Spelling]
) -> list[dict[str, Spelling]]:
    """Each table's spellings. The first one that has values in a column decides its kind."""
    known = dict(known)
    for sample in samples:
        for name in names:
            if name not in known and sample.has_values(name):
                known[name] = sample.spelling(name, None)
    return [{name: sample.spelling(name, known.get(name)) for name in names} for sample in samples]
