"""What a user may have to say about how a table is written."""

from collections.abc import Sequence
from dataclasses import dataclass

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "?")


@dataclass(frozen=True)
class ReadOptions:
    """Each is needed only when a message asks for it."""

    missing: Sequence[str] = ()  # more spellings of a missing value
    decimal: str | None = None
    date_format: str | None = None  # as for strptime
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}')
        object.__setattr__(self, "missing", as_list(self.missing))

    @property
    def nulls(self) -> list[str]:
        return list(dict.fromkeys((*MISSING, *self.missing)))


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
