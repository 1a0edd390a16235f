"""What one pass learns about a column, and the encoding that follows from it."""

import math
import re
from typing import Any

import numpy as np

from fastopt.support.options import option
from fastopt.tables.encode.expansion import PERIODS, SIGNATURE
from fastopt.tables.encode.vocabulary import (
    FIRST_CODE,
    MISSING_CODE,
    UNKNOWN_CODE,
    Vocabulary,
    pack_texts,
)
from fastopt.tables.encode.words import slots_for
from fastopt.tables.read.spelling import DATE, TEXT, Spelling

ONE_HOT = 32  # features at most; a column with more values also gets a frequency and a signature
_LIMIT = 16.0  # standard deviations, at which a standardised number stops
_EXACT = 1 << 22  # well within the whole numbers that float32 holds


class Numbers:
    """Of a column of numbers, booleans or dates."""

    def __init__(self, name: str, spelling: Spelling) -> None:
        self.name, self.spelling = name, spelling
        self.count = self.missing = 0
        self.mean = self.squares = 0.0
        self.low, self.high, self.has_times = math.inf, -math.inf, False
        self.layout: dict[str, Any] = {"name": name, "kind": spelling.kind, "origin": 0.0}

    def lay_out(self, values: np.ndarray) -> None:
        """By the first rows. Dates and large whole numbers, such as ids, need every digit."""
        reach = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values), nan=_EXACT)
        large = reach >= _EXACT and not (values % 1 > 0).any()
        self.layout["fine"] = bool(self.spelling.kind == DATE or large)

    def add(self, values: np.ndarray, table: int = 0) -> np.ndarray:
        present, total = values, values.sum()
        if math.isnan(total):
            present = values[~np.isnan(values)]
            total = present.sum()
        self.missing += len(values) - len(present)
        if count := len(present):
            mean, share = float(total) / count, count / (self.count + count)
            if not self.count:  # a usual value, so that no digits are spent on a common offset
                first = np.sort(present[:101])
                self.layout["origin"] = float(first[len(first) // 2])
            centred, shift = present - mean, mean - self.mean
            self.squares += (
                float(np.einsum("i,i", centred, centred)) + shift**2 * self.count * share
            )
            self.count, self.mean = self.count + count, self.mean + shift * share
            self.low, self.high = min(self.low, present.min()), max(self.high, present.max())
            self.has_times |= self.spelling.kind == DATE and bool((present % 86400).any())
        return values

    @property
    def unknown_share(self) -> float:
        return self.missing / (self.missing + self.count)

    @property
    def spread(self) -> float:
        return math.sqrt(self.squares / self.count) if self.low < self.high else 0.0

    @property
    def has_outliers(self) -> bool:
        return max(self.high - self.mean, self.mean - self.low) > 4 * self.spread > 0

    def tame(self, distances: np.ndarray) -> None:
        """If a sample shows that a few wild values make most of the spread, measure the others."""
        values = np.sort(distances[~np.isnan(distances)]).astype(np.float64)
        if len(values) > 10:
            low, high = values[len(values) // 100 + 1], values[-2 - len(values) // 100]
            values = values.clip(2 * low - high, 2 * high - low)
            if 0 < 4 * values.std() < self.spread:
                self.mean = float(values.mean()) + self.layout["origin"]
                self.squares = float(values.var()) * self.count

    def encoding(self) -> dict[str, Any]:
        dated = self.spelling.kind == DATE and self.spread > 0
        return self.layout | {
            "form": self.spelling.form,
            "center": self.mean,
            "spread": self.spread,
            "limit": _LIMIT,
            "range": [float(self.low), float(self.high)] if self.count else None,
            "flag_missing": bool(self.missing and self.count),
            "periods": list(PERIODS)[: 2 + self.has_times] if dated else [],
        }

    def describe(self, encoding: dict[str, Any]) -> str:
        if not (encoding["spread"] or encoding["flag_missing"]):
            return "left out: " + ("always the same" if self.count else "always missing")
        done = ["standardised"] * bool(encoding["spread"]) + encoding["periods"]
        gaps = [f"{self.missing:,} missing, flagged"] * bool(self.missing)
        return f"{self.spelling.kind}: {', '.join(done + gaps)}"


class Texts:
    """After `patience` texts with hardly a repeat, it is an identifier, and no more are kept."""

    def __init__(self, name: str, patience: int | None, kept: bool = False) -> None:
        self._kept = kept  # even if its texts do not repeat
        self.name, self.vocabulary = name, Vocabulary()
        self.counts = np.zeros(FIRST_CODE, np.int64)
        self._patience, self._identifier = patience, False
        self.layout: dict[str, Any] = {"name": name, "kind": TEXT}

    def lay_out(self, texts: Any) -> None:
        self.layout["words"] = slots_for(texts)

    def add(self, texts: Any, table: int) -> np.ndarray:
        codes = self.vocabulary.learn(texts, table, add=not self._identifier)
        counts = np.bincount(codes, minlength=len(self.vocabulary))
        counts[: len(self.counts)] += self.counts
        self.counts = counts
        if self._patience and len(self.vocabulary) > self._patience and not self._identifier:
            self._identifier = self._rows_for_each_text() < 1.01
        return codes

    def _rows_for_each_text(self) -> float:
        return float(self.counts[FIRST_CODE:].mean())

    @property
    def misjudged(self) -> bool:
        return self._identifier and self._rows_for_each_text() > 1.1

    def finish(self) -> np.ndarray | None:
        """Each code's new number, if spellings have been merged."""
        if self._identifier or len(recode := self.vocabulary.merge_respellings()) == len(
            self.vocabulary
        ):
            return None
        self.counts = np.bincount(recode, self.counts).astype(np.int64)
        return recode

    @property
    def repeats(self) -> bool:
        return not self._identifier and bool((self.counts[FIRST_CODE:] > 1).any())

    @property
    def unknown_share(self) -> float:
        """How often new rows will lack a known text: about as often as one here was seen once."""
        once = np.count_nonzero(self.counts[FIRST_CODE:] == 1) * self.repeats
        return float((self.counts[MISSING_CODE] + once) / self.counts.sum())

    def _frequencies(self) -> np.ndarray:
        """Standardised logarithms. An unseen text counts as one that was seen once."""
        logs = np.log(np.maximum(self.counts, 1))
        center = np.average(logs, weights=self.counts)
        spread = math.sqrt(np.average((logs - center) ** 2, weights=self.counts))
        return ((logs - center) / (spread + 0.5)).astype(np.float32)[:, None]

    def encoding(self) -> dict[str, Any]:
        counts, rows = self.counts, self.counts.sum()
        # A rare value's own feature could only be memorised.
        least = max(rows // 1000, 2) if len(self.vocabulary.codes) > ONE_HOT else 1
        frequent = np.argsort(-counts, kind="stable")[: ONE_HOT + 1]
        chosen = [c for c in frequent if least <= counts[c] < rows and c != UNKNOWN_CODE]
        if not self.repeats and len(self.vocabulary.codes) > 2:
            chosen = [code for code in chosen if code == MISSING_CODE]
        many = self.repeats and len(self.vocabulary.codes) > ONE_HOT
        return self.layout | {
            "form": "",
            "texts": pack_texts(
                self.vocabulary.codes if self.repeats or self._kept or len(chosen) > 1 else ()
            ),
            "one_hot": np.array(sorted(chosen[: ONE_HOT + (MISSING_CODE in chosen)]), np.int32),
            "summaries": self._frequencies() if many else np.zeros((0, 0), np.float32),
            "signature": SIGNATURE * many,
        }

    def describe(self, encoding: dict[str, Any]) -> str:
        if encoding["words"]:
            return f"free text: up to {encoding['words']} words of each"
        if not (len(encoding["one_hot"]) or encoding["signature"]):
            unique = "hardly a value repeats" if self._identifier else "no value repeats"
            if re.search(r"\d\d:\d\d|\d{4}\D+\d\d?\D+\d", next(iter(self.vocabulary.codes), "")):
                unique += f" (if these are dates, give {option('date_format')})"
            return "left out: " + ("always the same" if self.repeats else unique)
        done = [f"{len(self.vocabulary.codes):,} values"]
        done = ["an identifier, of which only the gaps count"] if self._identifier else done
        done += [f"{self.counts[MISSING_CODE]:,} missing"] * bool(self.counts[MISSING_CODE])
        return f"text: {', '.join(done)}"
