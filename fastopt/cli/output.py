"""Tables and JSON for the terminal."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

_RARE = 0.2  # of the rows


def print_table(rows: Sequence[dict[str, Any]], out: TextIO) -> None:
    def text(value: Any) -> str:
        return (
            f"{value:.5g}"
            if isinstance(value, float)
            else f"{value:,}"
            if isinstance(value, int)
            else str(value)
        )

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([text(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.rjust, line, widths)), file=out)


def print_scores(scores: Mapping[str, Mapping[str, Any]], out: TextIO) -> None:
    """Where positives are rare, accuracy says little, so average precision takes its place."""
    rows = []
    for question, found in scores.items():
        rare = found.get("baseline_average_precision", 1) < _RARE
        names = [name for name in found if f"baseline_{name}" in found]
        column = f" ({found['column']})" if found.get("column") else ""
        rows.append({"scored on": question + column, "rows": found["rows"]})
        for name in names:
            if name != ("accuracy" if rare else "average_precision"):
                shown = f"{found[name]:.5g} ({found[f'baseline_{name}']:.5g})"
                rows[-1][name.replace("_", " ")] = shown
    if rows:
        print_table(rows, out)


def print_json(value: Any) -> None:
    """JSON has no NaN, so an undefined metric is null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))
