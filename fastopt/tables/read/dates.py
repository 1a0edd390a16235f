"""Dates and times written as text, as seconds since 1970 in UTC. NaN marks what does not fit."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastopt.tables.read.table import STRING

ISO = "ISO"
_DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y"]
_DAYS += ["%b %d, %Y", "%d %B %Y", "%B %d, %Y"]
_USUAL = [ISO, "%Y-%m-%d", *_DAYS, *(form.replace("%Y", "%y") for form in _DAYS[:6])]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f"]
_LOOSE_ISO = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:[T ]+(\d\d?)(:[\d:.]+) ?([-+][\d:]+)?([A-Za-z][\w/]*)?)?"
    r"|([12]\d{3})-(\d\d)"
)
_YEAR_1000 = datetime(1000, 1, 1, tzinfo=UTC).timestamp()
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def seconds_of(column: Any) -> np.ndarray:
    """Of Arrow's dates, timestamps, times of day and durations."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    counts = column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32())
    counts = counts.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return counts / _PER_SECOND[column.type.unit]


def _in_utc(moment: datetime, zone: Any = UTC) -> float:
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _loose_iso(text: str) -> float:
    """Also 2024-1-5 9:30, a named zone, and a month with no day."""
    if not (found := _LOOSE_ISO.fullmatch(text)):
        return math.nan
    year, month, day, hour, rest, offset, zone, *bare = found.groups("")
    year, month, day = (year, month, day) if year else (*bare, "1")
    try:
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{offset}")
        return _in_utc(moment, UTC if zone in ("", "Z", "UTC", "GMT") else ZoneInfo(zone))
    except (ValueError, KeyError, OSError):
        return math.nan


def _read_iso(texts: Any) -> np.ndarray:
    texts = pc.replace_substring(texts, "/", "-", max_replacements=2)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so the first rows go alone.
            texts[:16].cast(pa.timestamp("us", zone))
            return seconds_of(texts.cast(pa.timestamp("us", zone)))
    # Only a zone's name can follow a space and a letter, and it keeps its slash.
    named = pc.replace_substring_regex(texts, r"( [A-Z][a-z]+)-", r"\1/")
    return np.array([_loose_iso(text or "") for text in named.to_pylist()], float)


def _strictly(text: str, form: str) -> float:
    try:
        return _in_utc(datetime.strptime(text, form))
    except (ValueError, re.error):
        return math.nan


def _read_form(texts: Any, form: str) -> np.ndarray:
    moments = pc.strptime(texts, form, "s", error_is_null=True)
    seconds = seconds_of(moments)
    # Arrow takes February 31 for a day in March, and lacks some of Python's directives.
    doubtful = pc.less_equal(pc.day(moments), 3).fill_null(False)
    if pc.any(doubtful).as_py():
        doubtful = pc.and_(doubtful, pc.match_substring_regex(texts, "29|30|31"))
    if not form.startswith(tuple(_USUAL)):
        doubtful = pc.or_(doubtful, moments.is_null())
    if "%f" in form:
        doubtful = pc.or_kleene(doubtful, pc.match_substring_regex(texts, r"\d[.,]\d"))
    if "%p" in form:  # Python wants the format's space, which Arrow lets a text leave out
        texts = pc.replace_substring_regex(
            texts, r"(?i)(\d) ?([ap]m)", r"\1 \2" if " %p" in form else r"\1\2"
        )
    places = np.flatnonzero(doubtful.fill_null(False).to_numpy(zero_copy_only=False))
    seconds[places] = [_strictly(text or "", form) for text in texts.take(places).to_pylist()]
    return np.where(seconds >= _YEAR_1000, seconds, np.nan)  # %Y takes two digits too


def read_dates(texts: Any, form: str) -> np.ndarray:
    """A format that names no hour may be followed by any usual time of day."""
    if form == ISO:
        return _read_iso(texts)
    seconds = np.full(len(texts), np.nan)
    for time in [""] if "%H" in form or "%I" in form else _TIMES:
        places = np.flatnonzero(np.isnan(seconds))
        if len(places):
            seconds[places] = _read_form(texts.take(places), form + time)
    return seconds


def formats_that_fit(values: Sequence[str], given: Sequence[str]) -> dict[str, Any]:
    """For each likely format, the values that it cannot read, and all of them as seconds."""
    if not any(
        len(v) < 64 and re.search(r"\d\D+\d" + r"|\d\d" * bool(given), v) for v in values[:20]
    ):
        return {}
    texts, fits = pa.array(values, STRING), {}
    for form in dict.fromkeys([*given, *_USUAL]):
        if not np.isnan(read_dates(texts[:20], form)).all():
            seconds = read_dates(texts, form)
            fits[form] = (
                [values[at] for at in np.flatnonzero(np.isnan(seconds)).tolist()],
                seconds.tobytes(),
            )
    return fits
