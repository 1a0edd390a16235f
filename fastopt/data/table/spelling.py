"""What kind of values a column of text holds, and the SQL that reads them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastopt.data.table.sql import listed, literal

NUMBER, BOOLEAN, DATE, TEXT = "number", "boolean", "date", "text"

_TRUE, _FALSE = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
_FEW = 32  # a column of so few distinct values, numbers and words mixed, is a set of categories
_SYMBOLS = r"[$€£¥%]"
_BRACKETS = r"^\((.*)\)$"  # an accountant's minus sign
_SPACES = " \t\u00a0\u202f"
_PLAIN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?inf(inity)?)", re.ASCII)


def _grouping(mark: str) -> str:
    """What may separate thousands beside this decimal mark."""
    return f"[{',' if mark == '.' else '.'}'’{_SPACES}]"


def _pattern(mark: str) -> str:
    """A number with this decimal mark, perhaps with its thousands grouped."""
    group, point = _grouping(mark), re.escape(mark)
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)"
    return rf"[-+]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))"


_NUMBERS = {mark: re.compile(_pattern(mark), re.ASCII) for mark in ".,"}
_DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y"]
_DAYS += ["%b %d, %Y", "%d %B %Y", "%B %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
ISO = "ISO"


class Spelling(NamedTuple):
    """`form` is a number's decimal mark or a date's format. DuckDB parses `plain` numbers."""

    kind: str
    form: str = ""
    plain: bool = False


def _bare(value: str) -> str:
    value = re.sub(_BRACKETS, r"-\1", value)
    return re.sub(_SYMBOLS, "", value).replace("−", "-").strip(_SPACES)


def marks_that_fit(values: Sequence[str]) -> dict[str, list[str]]:
    """For each decimal mark, the values that are not numbers under it."""
    bare = [(value, _bare(value)) for value in values]
    return {m: [v for v, text in bare if not rule.fullmatch(text)] for m, rule in _NUMBERS.items()}


def is_plain(values: Sequence[str], mark: str) -> bool:
    other = "," if mark == "." else "."
    return all(_PLAIN.fullmatch(value) and other not in value for value in values)


def is_boolean(values: Sequence[str]) -> bool:
    return bool(values) and {value.lower() for value in values} <= {*_TRUE, *_FALSE}


def is_mostly(values: Sequence[str], misfits: Sequence[str]) -> bool:
    """Whether the misfits look like slips in a column of numbers or dates."""
    return len(values) > _FEW and len(misfits) <= len(values) // 10


def _parse_date(value: str, form: str) -> str:
    if form == ISO:  # DuckDB would read 01/02/03 as a date in the year 1
        shaped = f"regexp_matches({value}, '^\\d{{4}}[-/]')"
        return f"CASE WHEN {shaped} THEN try_cast({value} AS TIMESTAMPTZ) END"
    forms = [form] if " %H" in form or " %I" in form else [form + time for time in _TIMES]
    parsed = f"try_strptime({value}, {listed(forms)})"
    return f"CASE WHEN year({parsed}) >= 1000 THEN {parsed} END"  # %Y takes two digits too


def formats_that_fit(connection: Any, values: Sequence[str], given: str | None) -> dict[str, Any]:
    """For each date format, the values that it cannot read, and those that it can as seconds."""
    if not any(re.search(r"\d\D+\d|\d{6}", value) for value in values[:20]):
        return {}
    short = [form.replace("%Y", "%y") for form in _DAYS[:6]]
    forms = list(dict.fromkeys([given or ISO, ISO, *_DAYS, *short]))
    columns = ", ".join(f"epoch({_parse_date('v', form)})" for form in forms)
    rows = connection.execute(f"SELECT {columns} FROM unnest(?) t(v)", [list(values)]).fetchall()
    return {
        form: ([v for v, s in zip(values, seconds, strict=True) if s is None], seconds)
        for form, seconds in zip(forms, zip(*rows, strict=True), strict=True)
    }


def trimmed(column: str, nulls: Sequence[str]) -> str:
    text = f"trim(replace({column}, '\u00a0', ' '), {literal(_SPACES)})"
    return f"CASE WHEN NOT list_contains({listed(nulls)}, {text}) THEN {text} END"


def reading(value: str, spelling: Spelling) -> str:
    """SQL that gives a trimmed text as a DOUBLE, or NULL where it is not of this spelling."""
    if spelling.kind == DATE:
        return f"epoch({_parse_date(value, spelling.form)})"
    if spelling.kind == BOOLEAN:
        true, false = (listed((*words, n)) for words, n in ((_TRUE, "1"), (_FALSE, "0")))
        word = f"lower({value})"
        return f"CASE WHEN {word} IN {true} THEN 1 WHEN {word} IN {false} THEN 0 END::DOUBLE"
    mark, signed = spelling.form or ".", f"regexp_replace({value}, {literal(_BRACKETS)}, '-\\1')"
    bare = f"regexp_replace(replace({signed}, '−', '-'), {literal(_SYMBOLS)}, '', 'g')"
    bare = f"trim({bare}, {literal(_SPACES)})"
    groups = literal(_grouping(mark))
    number = f"try_cast(replace(regexp_replace({bare}, {groups}, '', 'g'), ',', '.') AS DOUBLE)"
    fits = f"regexp_full_match({bare}, {literal(_pattern(mark))})"
    return f"CASE WHEN {fits} THEN {number} / if(contains({value}, '%'), 100, 1) END"
