"""What a user may have to say about how a table is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """Each is needed only when a message asks for it."""

    missing: Sequence[str] = ()  # more spellings of a missing value
    text: Sequence[str] = ()  # columns that the user vouches for as text, line breaks and all
    decimal: str | None = None
    date_format: str | None = None  # as for strptime
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}')
        object.__setattr__(self, "missing", as_list(self.missing))
        object.__setattr__(self, "text", as_list(self.text))

    @property
    def missing_numbers(self) -> list[float]:
        """Codes such as -999, which are missing however they are spelled or stored."""
        return [float(text) for text in self.missing if _NUMBER.fullmatch(text)]

    @property
    def nulls(self) -> list[str]:
        return list(dict.fromkeys((*MISSING, *self.missing)))


def as_list(names: Any) -> list[str]:
    return [str(name) for name in ([names] if isinstance(names, str | int | float) else names)]
