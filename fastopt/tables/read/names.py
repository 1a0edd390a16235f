"""Finds a table's columns by the names that a user or a model gives."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches

_LISTED = 40


def loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


class Names:
    """The exact name wins. Failing that, the only one that differs in case, form or padding.

    `reserved` are names that the caller knows as other columns: `y` never stands in for `Y` then.
    """

    def __init__(self, given: Sequence[str], reserved: Collection[str] = ()) -> None:
        spellings = defaultdict(set)
        for name in given:
            spellings[name.strip()].add(name)
        # Padding is dropped unless it is all that tells two names apart.
        self.all = [n if n.strip() and len(spellings[n.strip()]) > 1 else n.strip() for n in given]
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(self.all):
            if name:
                self._exact[name].append(at)
                self._loose[loosely(name)].append(at)
        self._reserved = set(reserved)

    def places(self, wanted: str) -> list[int]:
        """More than one means that the name is ambiguous."""
        exact = self._exact.get(wanted) or self._exact.get(wanted.strip())
        loose = self._loose.get(loosely(wanted), [])
        return exact or [at for at in loose if self.all[at] not in self._reserved]

    def lacking(self, wanted: str) -> str:
        """Says that there is no such column, and which there are."""
        named = list(self._exact)
        close = get_close_matches(wanted, named, 1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        listed = ", ".join(" ".join(name.split())[:60] for name in named[:_LISTED]) or "none"
        more = f" and {len(named) - _LISTED:,} more" * (len(named) > _LISTED)
        return f"no column {wanted!r}.{guess} Its columns: {listed}{more}"
