"""Free text as the hashes of its words."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

BUCKETS = 1 << 18
_FEWEST_SLOTS, _MOST_SLOTS = 8, 128
_MOST_CHARACTERS = 16 * _MOST_SLOTS
_FEW_TEXTS = 32


def _split(texts: Any) -> tuple[Any, np.ndarray]:
    """Every word, and the row that it comes from."""
    start = pc.utf8_lower(
        pc.utf8_normalize(pc.utf8_slice_codeunits(texts, 0, _MOST_CHARACTERS), "NFKC")
    )
    lists = pc.split_pattern_regex(start, r"[^\pL\pN\pM]+")
    words, rows = pc.list_flatten(lists), pc.list_parent_indices(lists)
    kept = pc.greater(pc.binary_length(words), 0)
    return words.filter(kept), rows.filter(kept).to_numpy()


def slots_for(texts: Any) -> int:
    """How many words of each to keep, by a sample; 0 if they are names and not sentences."""
    distinct = texts.slice(0, 4096).drop_null().unique()
    if (
        len(distinct) <= _FEW_TEXTS
        or pc.match_substring(distinct, " ").true_count < len(distinct) / 2
    ):
        return 0
    counts = np.bincount(_split(distinct)[1], minlength=len(distinct))
    usual = np.quantile(counts, 0.98)
    return int(np.clip(1.5 * usual, _FEWEST_SLOTS, _MOST_SLOTS)) if counts.mean() > 2.5 else 0


def write_words(texts: Any, out: np.ndarray) -> None:
    """Each row gets the buckets of its first distinct words, from 1, and then zeros."""
    words, rows = _split(texts)
    coded = words.dictionary_encode()
    hashes = [xxh3_64_intdigest(word.encode()) for word in coded.dictionary.to_pylist()]
    buckets = (np.array(hashes, np.uint64) % np.uint64(BUCKETS - 1)).astype(np.int64) + 1
    buckets = buckets[coded.indices.to_numpy()]
    first = np.sort(np.unique(rows * BUCKETS + buckets, return_index=True)[1])
    rows, buckets = rows[first], buckets[first]
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = slots < out.shape[1]
    out[...] = 0
    out[rows[kept], slots[kept]] = buckets[kept]
