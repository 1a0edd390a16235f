"""Numbers a column's texts, and knows one category under several spellings."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

MISSING_CODE, UNKNOWN_CODE, FIRST_CODE = 0, 1, 2
LONGEST_KEPT = 100  # a longer text is remembered by its digest
_POINT_ZERO = re.compile(r"([-+]?\d+)\.0+")
_PADDED = re.compile(r"\+?(-?)0*(\d+)(?:\.(\d*?)0*)?")
_MIDNIGHT = re.compile(r"(?<=\d)[ t]00:00:00(\.0+)?$")


def pack_texts(texts: Iterable[str]) -> dict[str, np.ndarray]:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([len(text) for text in encoded], dtype=np.int64)
    return {"bytes": np.frombuffer(b"".join(encoded), np.uint8), "ends": ends}


def unpack_texts(packed: dict[str, np.ndarray]) -> Iterator[str]:
    data, ends = packed["bytes"].tobytes(), packed["ends"].tolist()
    return (data[start:end].decode() for start, end in zip([0, *ends], ends, strict=False))


def normal(text: str) -> str:
    """Removes what can never tell categories apart: Unicode form, a final .0, True against true."""
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    if "." in text:
        return found[1] if (found := _POINT_ZERO.fullmatch(text)) else text
    return text.lower() if len(text) in (4, 5) and text.lower() in ("true", "false") else text


def folded(text: str) -> str:
    """Also removes what seldom does: letter case, and the zeros that pad a number or a date."""
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()
    if text[:1] not in "+-0123456789" or (text.isdecimal() and text[0] != "0"):
        return text
    if found := _PADDED.fullmatch(text):
        return found[1] + found[2] + (f".{found[3]}" if found[3] else "")
    return _MIDNIGHT.sub("", text)


def _look_meant(*spellings: str) -> bool:
    """As 1 and 01, a and A, or ids in base 62 do. Nobody means Paris and PARIS to differ."""
    mixed = [text for text in spellings if not (text.islower() or text.isupper())]
    odd = len(mixed) > 1 and any(text[0].islower() or text[0].isdigit() for text in mixed)
    return odd or sum(map(str.isalpha, spellings[0])) < 2


def is_digest(text: str) -> bool:
    return len(text) == 33 and text[0] == "…"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_KEPT else "…" + xxh3_128_hexdigest(folded(text).encode())


class Vocabulary:
    """Codes follow the order in which texts first appear. With `whole`, long ones are kept too."""

    def __init__(self, texts: Iterable[str] = (), whole: bool = False) -> None:
        self._whole = whole
        self._normal: dict[str, int] = {}  # for the texts that are not in their normal form
        self._folded: dict[str, int] | None = None
        self._tables = np.zeros(0, np.uint64)  # for each code, a bit for each table that has it
        listed = list(texts)
        self._size = len(listed) + FIRST_CODE
        if not whole and max(map(len, listed), default=0) > LONGEST_KEPT:
            listed = list(map(_shortened, listed))  # version 1 stored them whole
        self.codes = dict(zip(listed, range(FIRST_CODE, self._size), strict=True))

    def __len__(self) -> int:
        """The number of codes, the two special ones included."""
        return self._size

    def _distinct(self, texts: Any) -> tuple[list[str], np.ndarray]:
        coded = texts.dictionary_encode()
        distinct = coded.dictionary.to_pylist()
        longest = pc.max(pc.binary_length(coded.dictionary)).as_py() or 0
        if longest > LONGEST_KEPT and not self._whole:
            distinct = list(map(_shortened, distinct))
        return distinct, coded.indices.fill_null(-1).to_numpy()

    def learn(self, texts: Any, table: int = 0, add: bool = True) -> np.ndarray:
        """Codes for the rows of table number `table`. Unless `add`, new texts are UNKNOWN_CODE."""
        distinct, indices = self._distinct(texts)
        codes = self.codes
        found = [codes.get(text) or (self._add(text) if add else UNKNOWN_CODE) for text in distinct]
        lookup = np.array([*found, MISSING_CODE], np.int32)
        if len(self._tables) < len(self):
            self._tables = np.concatenate([self._tables, np.zeros(len(self), np.uint64)])
        self._tables[lookup] |= np.uint64(1 << table % 64)
        return lookup[indices]

    def _add(self, text: str) -> int:
        key = normal(text)
        if code := self._normal.get(key) or (key is not text and self.codes.get(key)):
            return code
        code = self.codes[text] = self._size
        self._size += 1
        if key != text:
            self._normal[key] = code
        return code

    def merge_respellings(self) -> np.ndarray:
        """Make one code of the spellings of one category. Returns each code's new number.

        None are merged if one table has two that look meant, or two of one label.
        """
        recode, tables = np.arange(len(self), dtype=np.int32), self._tables.tolist()
        kept: dict[str, str] = {}
        for text, code in self.codes.items():
            if (first := kept.setdefault(folded(text), text)) is not text:
                recode[code] = into = self.codes[first]
                if tables[into] & tables[code] and (self._whole or _look_meant(first, text)):
                    return np.arange(len(self), dtype=np.int32)
                tables[into] |= tables[code]
        if len(kept) == len(self.codes):
            return recode
        texts = list(self.codes)
        survivors, renumbered = np.unique(recode, return_inverse=True)
        self.codes = {
            texts[old - FIRST_CODE]: new for new, old in enumerate(survivors) if new >= FIRST_CODE
        }
        self._size = len(survivors)
        return renumbered.astype(np.int32)

    def recognise(self, texts: Any) -> np.ndarray:
        """Codes for new rows. A text that is not known as it is spelled may be known otherwise."""
        distinct, indices = self._distinct(texts)
        found = [self.codes.get(text) or self._nearest(text) for text in distinct]
        return np.array([*found, MISSING_CODE], np.int32)[indices]

    def code_of(self, text: str) -> int:
        text = text if self._whole else _shortened(text)
        return self.codes.get(text) or self._nearest(text)

    def _nearest(self, text: str) -> int:
        if self._folded is None:  # of several, the one that came first
            self._folded = {folded(known): code for known, code in reversed(self.codes.items())}
        return self.codes.get(normal(text)) or self._folded.get(folded(text), UNKNOWN_CODE)
