"""What one pass learns about a column, and the encoding that follows from it."""

import math
import re
from typing import Any

import numpy as np

from fastopt.tables.encode.features import PERIODS
from fastopt.tables.encode.vocabulary import (
    FIRST_CODE,
    MISSING_CODE,
    UNKNOWN_CODE,
    Vocabulary,
    pack_texts,
)
from fastopt.tables.read.spelling import DATE, TEXT, Spelling

ONE_HOT = 32  # features at most; a column with more values also gets summaries of the target


class Numbers:
    """Of a column of numbers, booleans or dates."""

    def __init__(self, name: str, spelling: Spelling) -> None:
        self.name, self.spelling = name, spelling
        self.count = self.missing = 0
        self.mean = self.squares = self.origin = 0.0
        self.low, self.high, self.has_times = math.inf, -math.inf, False

    def add(self, values: np.ndarray, table: int = 0) -> np.ndarray:
        """Returns float32 distances from `origin`, a value among the data.

        They are as precise as the features will be, and halve what waits on disk.
        """
        present, total = values, values.sum()
        if math.isnan(total):
            present = values[~np.isnan(values)]
            total = present.sum()
        self.missing += len(values) - len(present)
        if count := len(present):
            mean, share = float(total) / count, count / (self.count + count)
            self.origin = self.origin if self.count else mean
            centred, shift = present - mean, mean - self.mean
            self.squares += (
                float(np.einsum("i,i", centred, centred)) + shift**2 * self.count * share
            )
            self.count, self.mean = self.count + count, self.mean + shift * share
            self.low, self.high = min(self.low, present.min()), max(self.high, present.max())
            self.has_times |= self.spelling.kind == DATE and bool((present % 86400).any())
        if self.spelling.kind == DATE:  # its time of day needs every digit
            return values - self.origin
        return np.subtract(
            values, self.origin, out=np.empty(len(values), np.float32), casting="unsafe"
        )

    @property
    def unknown_share(self) -> float:
        return self.missing / (self.missing + self.count)

    @property
    def spread(self) -> float:
        return math.sqrt(self.squares / self.count) if self.low < self.high else 0.0

    def encoding(self) -> dict[str, Any]:
        dated = self.spelling.kind == DATE and self.spread > 0
        return {
            "name": self.name,
            "kind": self.spelling.kind,
            "form": self.spelling.form,
            "center": self.mean,
            "spread": self.spread,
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

    def __init__(self, name: str, patience: int | None) -> None:
        self.name, self.vocabulary = name, Vocabulary()
        self.counts = np.zeros(FIRST_CODE, np.int64)
        self._patience, self._identifier = patience, False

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

    def finish(self, merging: bool) -> None:
        self._recode = (
            self.vocabulary.merge_respellings()
            if merging and not self._identifier
            else np.arange(len(self.counts))
        )
        self.counts = np.bincount(self._recode, self.counts).astype(np.int64)

    def final_codes(self, codes: np.ndarray) -> np.ndarray:
        return self._recode[codes] if len(self._recode) > len(self.counts) else codes

    @property
    def repeats(self) -> bool:
        return not self._identifier and bool((self.counts[FIRST_CODE:] > 1).any())

    @property
    def unknown_share(self) -> float:
        """How often new rows will lack a known text: about as often as one here was seen once."""
        once = np.count_nonzero(self.counts[FIRST_CODE:] == 1) * self.repeats
        return float((self.counts[MISSING_CODE] + once) / self.counts.sum())

    @property
    def needs_summaries(self) -> bool:
        return self.repeats and len(self.vocabulary.codes) > ONE_HOT

    def encoding(self) -> dict[str, Any]:
        counts, rows = self.counts, self.counts.sum()
        # A rare value's own feature could only be memorised.
        least = max(rows // 1000, 2) if len(self.vocabulary.codes) > ONE_HOT else 1
        frequent = np.argsort(-counts, kind="stable")[: ONE_HOT + 1]
        chosen = [c for c in frequent if least <= counts[c] < rows and c != UNKNOWN_CODE]
        if not self.repeats and len(self.vocabulary.codes) > 2:
            chosen = [code for code in chosen if code == MISSING_CODE]
        return {
            "name": self.name,
            "kind": TEXT,
            "form": "",
            "texts": pack_texts(self.vocabulary.codes if self.repeats or len(chosen) > 1 else ()),
            "one_hot": np.array(sorted(chosen[: ONE_HOT + (MISSING_CODE in chosen)]), np.int32),
            "summaries": np.zeros((0, 0), np.float32),
        }

    def describe(self, encoding: dict[str, Any]) -> str:
        hot, summaries = len(encoding["one_hot"]), encoding["summaries"].shape[1]
        if not hot + summaries:
            unique = "hardly a value repeats" if self._identifier else "no value repeats"
            if re.search(r"\d\d:\d\d|\d{4}\D+\d\d?\D+\d", next(iter(self.vocabulary.codes), "")):
                unique += " (if these are dates, give --date-format)"
            return "left out: " + ("always the same" if self.repeats else unique)
        done = [f"{len(self.vocabulary.codes):,} values"] + [f"{hot} one-hot"] * bool(hot)
        done = ["an identifier, of which only the gaps count"] if self._identifier else done
        done += ["frequency and cross-fitted target means"] * bool(summaries)
        done += [f"{self.counts[MISSING_CODE]:,} missing"] * bool(self.counts[MISSING_CODE])
        return f"text: {', '.join(done)}"
