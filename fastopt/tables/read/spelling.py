"""The kinds of values, and how numbers and booleans are written as text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastopt.tables.read.dates import read_dates

NUMBER, BOOLEAN, DATE, TEXT = "number", "boolean", "date", "text"
SPACES = " \t\u00a0\u202f"

_TRUE, _FALSE = ("true", "yes", "t", "y", "1", "1.0"), ("false", "no", "f", "n", "0", "0.0")
_WORDS, _LETTERS = {"true", "false", "yes", "no"}, ({"t", "f"}, {"y", "n"})
_FEW = 32  # a column of so few distinct values, numbers and words mixed, is a set of categories
_SYMBOLS = r"[A-Z]{0,2}\$|[¢£¥฿₠-₿%]"
_BRACKETS = r"^\( *(.*?) *\)$"  # an accountant's minus sign


def _grouping(mark: str) -> str:
    """What may separate thousands beside this decimal mark."""
    return f"[{',' if mark == '.' else '.'}'’{SPACES}]"


def _pattern(mark: str, grouped: bool = True) -> str:
    """A number with this decimal mark, perhaps with its thousands grouped."""
    group, point = _grouping(mark), re.escape(mark)
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)" if grouped else r"\d+"
    return rf"[-+]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))"


_NUMBERS = {mark: re.compile(_pattern(mark), re.ASCII) for mark in ".,"}
_PLAIN = {mark: re.compile(_pattern(mark, grouped=False), re.ASCII) for mark in ".,"}
_DECORATED = re.compile(rf"{_SYMBOLS}|[(−]")


class Spelling(NamedTuple):
    """`form` is a number's decimal mark or a date's format. The parser reads `plain` numbers."""

    kind: str
    form: str = ""
    plain: bool = False


def _bare(value: str) -> str:
    value = re.sub(_SYMBOLS, "", value).replace("−", "-").strip(SPACES)
    return re.sub(_BRACKETS, r"-\1", value)


def marks_that_fit(values: Sequence[str]) -> dict[str, list[str]]:
    """For each decimal mark, the values that are not numbers under it."""
    if not _DECORATED.search("".join(values)):
        return {mark: list(filterfalse(rule.fullmatch, values)) for mark, rule in _NUMBERS.items()}
    bare = [(value, _bare(value)) for value in values]
    return {m: [v for v, text in bare if not rule.fullmatch(text)] for m, rule in _NUMBERS.items()}


def is_plain(values: Sequence[str], mark: str) -> bool:
    return all(map(_PLAIN[mark].fullmatch, values))


def is_boolean(values: Sequence[str]) -> bool:
    """Single letters are as often codes, so only a whole pair of them counts."""
    found = {value.lower() for value in values[:64]}
    return bool(found) and len(values) <= 64 and (found <= _WORDS or found - _WORDS in _LETTERS)


def is_padded_code(values: Sequence[str]) -> bool:
    """Whole numbers with leading zeros, such as postcodes, are names and not quantities."""
    return all(map(str.isdecimal, values)) and any(v[0] == "0" and len(v) > 1 for v in values)


def is_mostly(values: Sequence[str], misfits: Sequence[str]) -> bool:
    """Whether the misfits look like slips in a column of numbers or dates."""
    return len(values) > _FEW and len(misfits) <= len(values) // 10


def _floats(texts: Any) -> np.ndarray:
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _read_numbers(texts: Any, mark: str) -> np.ndarray:
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            _floats(texts[:16])  # a cast that fails is slow, so the first rows go alone
            return _floats(texts)
    bare = pc.replace_substring(pc.replace_substring_regex(texts, _SYMBOLS, ""), "−", "-")
    bare = pc.replace_substring_regex(pc.utf8_trim(bare, SPACES), _BRACKETS, r"-\1")
    bare = pc.if_else(pc.match_substring_regex(bare, f"^{_pattern(mark)}$"), bare, None)
    digits = pc.replace_substring(pc.replace_substring_regex(bare, _grouping(mark), ""), ",", ".")
    percent = pc.match_substring(texts, "%").fill_null(False).to_numpy(zero_copy_only=False)
    return _floats(digits) / np.where(percent, 100, 1)


def read_values(texts: Any, spelling: Spelling) -> np.ndarray:
    """Trimmed texts as float64, with NaN for those that are missing or not of this spelling."""
    if spelling.kind == DATE:
        return read_dates(texts, spelling.form)
    if spelling.kind == BOOLEAN:
        found = pc.index_in(pc.utf8_lower(texts), pa.array(_FALSE + _TRUE, texts.type))
        return _floats(found) // len(_FALSE)
    return _read_numbers(texts, spelling.form or ".")
