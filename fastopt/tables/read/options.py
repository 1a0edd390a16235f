"""What a user may have to say about how a table is written."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# A column of numbers or dates can mean nothing else by these. In one of text they may be values.
MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """Each is needed only when a message asks for it."""

    missing: Sequence[str] = ()  # more spellings of a missing value
    not_missing: Sequence[str] = ()  # markers that are values in columns of text, even unquoted
    text: Sequence[str] = ()  # columns that the user vouches for as text, line breaks and all
    decimal: str | None = None
    date_format: str | None = None  # as for strptime
    encoding: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}')
        if self.header not in (None, True, False):
            raise ValueError(f"header must be True or False, got {self.header!r}")
        for name in ("missing", "not_missing", "text"):
            object.__setattr__(self, name, as_list(getattr(self, name)))
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise ValueError(f"there is no text encoding {self.encoding!r}") from None
            name = codecs.lookup(self.encoding).name
            object.__setattr__(self, "encoding", name.removesuffix("-sig"))

    @property
    def missing_numbers(self) -> list[float]:
        """Codes such as -999, which are missing however they are spelled or stored."""
        return [float(text) for text in self.missing if _NUMBER.fullmatch(text)]

    @property
    def markers(self) -> list[str]:
        """What a text file means by a missing value, when it is not quoted."""
        return [marker for marker in MARKERS if marker not in self.not_missing]


def as_list(names: Any) -> list[str]:
    return [str(name) for name in ([names] if isinstance(names, str | int | float) else names)]
