"""Tables and JSON for the terminal."""

import json
from collections.abc import Sequence
from typing import Any, TextIO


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


def print_json(value: Any) -> None:
    """JSON has no NaN, so an undefined metric is null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))
