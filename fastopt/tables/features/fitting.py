"""Chooses the features, by a sample of the training rows. Tallies are added to them afterwards."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fastopt.tables.encode.expansion import PERIODS
from fastopt.tables.features.quantities import (
    CLOCK,
    DAY,
    DAY_SECONDS,
    GAPS,
    VALUE,
    WEEKDAY,
    Layout,
    Quantity,
)
from fastopt.tables.features.selection import choose_keys
from fastopt.tables.read.spelling import DATE, TEXT

VERSION = 1
_SCALE_ROWS = 1 << 15
_SEARCH_ROWS, _SEARCH_VALUES = 300_000, 1 << 23
_MOST_CURVED = 200
_YEAR = PERIODS["time of year"]


def _scale(sample: np.ndarray) -> dict[str, Any]:
    """Of sorted values: their median, and a spread that a few wild ones cannot move."""
    count = len(sample)
    median = float(sample[count // 2])
    for share in (0.25, 0.1, 0.02, 0.002, 0):
        at = int(share * count)
        if spread := float(sample[-1 - at] - sample[at]):
            break
    distinct = 1 + np.count_nonzero(np.diff(sample))
    return {"center": median, "spread": spread or 1.0, "distinct": int(distinct)}


def _calendar_fields(seconds: np.ndarray) -> list[np.ndarray]:
    days = (seconds // DAY_SECONDS).astype("M8[D]")
    months, years = days.astype("M8[M]"), days.astype("M8[Y]")
    in_year = (days - years).astype(float)
    return [
        years.astype(float),
        (months - years).astype(float),
        (days - months).astype(float),
        in_year,
        in_year // 7,
    ]


def _dating(time: np.ndarray, numbers: dict[Quantity, np.ndarray], is_date: bool) -> list[str]:
    """The columns that say when a row is: those that follow `time` or a field of its calendar."""
    known = ~np.isnan(time := time[:4096])
    fields = [time[known], *(_calendar_fields(time[known]) if is_date else [])]
    fields = [field for field in fields if len(field) > 2 and field.std() > 0]
    found = []
    for (name, part), values in numbers.items():
        present = ~np.isnan(values := values[:4096][known])
        if part == VALUE and present.sum() > 2 and values[present].std() > 0:
            with np.errstate(invalid="ignore", divide="ignore"):
                likeness = [np.corrcoef(values[present], field[present])[0, 1] for field in fields]
            found += [name] * any(value > 0.95 for value in likeness)
    return found


def choose_features(
    layout: Layout,
    cells: np.ndarray,
    chosen: np.ndarray,
    signals: np.ndarray,
    left_out: Collection[str | None],
    time: str | None,
    serves_later: bool,
) -> dict[str, Any]:
    """By the `chosen` rows. With `serves_later`, only a trend is learnt of when a row is."""
    columns = [c for name, c in layout.columns.items() if name not in left_out]
    dates = [c for c in columns if c["kind"] == DATE]
    quantities: list[Quantity] = [(c["name"], VALUE) for c in columns if c["kind"] != TEXT]
    quantities += [(c["name"], CLOCK) for c in dates if "time of day" in c["periods"]]
    categories: list[Quantity] = [
        (c["name"], VALUE if len(c["texts"]["ends"]) else GAPS)
        for c in columns
        if c["kind"] == TEXT
    ]
    categories += [(c["name"], WEEKDAY) for c in dates]
    rows = min(max(_SEARCH_VALUES // max(len(columns), 1), 1000), _SEARCH_ROWS)
    values = layout.values(
        [*quantities, *categories, *((c["name"], DAY) for c in dates)], cells, chosen[:rows]
    )
    numbers = dict(zip(quantities, values, strict=False))
    names = dict(zip(categories, values[len(quantities) :], strict=False))
    days = {(c["name"], DAY): v for c, v in zip(reversed(dates), values[::-1], strict=False)}

    timing, waves = None, [[c["name"], c["periods"]] for c in dates]
    if time is not None:
        moments = numbers[time, VALUE]
        hidden = _dating(moments, numbers, layout.columns[time]["kind"] == DATE)
        first, last = np.nanquantile(moments, [0.002, 1]).tolist()
        # Within two years, a season cannot be told from what happened then.
        timing = {"of": time, "hidden": hidden, "first": first, "span": last - first or 1.0}
        timing |= {"seasons": last - first > 2 * _YEAR, "always": serves_later}
        if serves_later:
            numbers = {q: v for q, v in numbers.items() if q[0] not in hidden or q[1] == CLOCK}
            days = {q: v for q, v in days.items() if q[0] not in hidden}

    scaled, flags = [], []
    for quantity, column in numbers.items():
        sample = np.sort(column[:_SCALE_ROWS])
        sample = sample[~np.isnan(sample)]
        gaps = quantity[1] == VALUE and np.isnan(column).any()
        flags += [list(quantity)] * bool(gaps)
        if len(sample):
            scaled.append({"of": list(quantity), **_scale(sample)})
    curved = [each for each in scaled if each["distinct"] > 2]
    curved = curved if len(curved) <= _MOST_CURVED else []
    searched = {
        q: v for q, v in numbers.items() if layout.columns[q[0]]["kind"] != DATE or q[1] == CLOCK
    }
    searched = searched | days if len(searched) <= _MOST_CURVED else {}
    return {
        "version": VERSION,
        "numbers": curved + [each for each in scaled if not curved or each["distinct"] <= 2],
        "curved": len(curved),
        "flags": flags,
        "waves": waves,
        "time": timing,
        "keys": choose_keys(searched, names, signals[:, :rows]),
        "words": [{"of": c["name"]} for c in columns if c.get("words")],
    }
