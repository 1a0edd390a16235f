"""Finds the whole numbers that are really ids, and the combinations of values that matter.

A key is something that groups rows: {"of": a quantity}, perhaps cut at "edges", or {"pair": the
places of two earlier keys}. A key's "use" is "embedding", "means", or "part" of a pair only.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastopt.tables.features.quantities import Quantity, are_whole
from fastopt.tables.features.signals import Grouping

FEW_VALUES = 48
_ID_EVIDENCE, _PAIR_EVIDENCE = 5.0, 2.0  # standard errors
_SHRINKAGE = 0.2  # of what a key explains, the share that later ones get no credit for
_LEAST_GAIN = 0.001  # as a share of the target's variance
_MOST_PAIRS, _MOST_PARTS, _PART_BINS = 24, 14, 8
_FEWEST_GROUPS = 100  # a network finds smaller combinations by itself


class Candidate(NamedTuple):
    key: dict[str, Any]
    codes: np.ndarray
    gain: float


def _dense(values: np.ndarray) -> np.ndarray:
    """Codes from 0 for whole numbers, NaN among them."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not high - low < 4 * len(values):
        return np.unique(values, return_inverse=True)[1]
    places = np.nan_to_num(values - low + 1, nan=0).astype(np.intp)
    return (np.cumsum(np.bincount(places) > 0) - 1)[places]


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    sample = np.sort(values[:8192])
    sample = sample[~np.isnan(sample)]
    return np.unique(sample[np.arange(1, bins) * len(sample) // bins]) if len(sample) else sample


def _binned(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, values) + np.isnan(values)


def _joined(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Past a few times the rows, codes are hashed: a search can bear a few collisions."""
    joined, room = a * (b.max() + 1) + b, 4 * len(a) + 1
    return joined % room if (a.max() + 1) * (b.max() + 1) > room else joined


def choose_keys(
    numbers: dict[Quantity, np.ndarray], names: dict[Quantity, np.ndarray], signals: np.ndarray
) -> list[dict[str, Any]]:
    """`names` are categories for certain. Of `numbers`, only whole ones can be."""
    rest, bins = signals, min(FEW_VALUES, signals.shape[1] // 50 + 2)
    whole = {q: _dense(v) for q, v in numbers.items() if are_whole(v)}
    many = {q: codes for q, codes in whole.items() if FEW_VALUES < codes.max() < len(codes) / 1.2}
    keys = [{"of": list(quantity), "use": "embedding"} for quantity in names]
    coded = list(map(_dense, names.values()))
    if not many and all(codes.max() < FEW_VALUES for codes in coded):
        return keys
    parts = {
        q: Candidate({"of": list(q)}, codes, 0)
        for q, codes in whole.items()
        if codes.max() <= FEW_VALUES
    }
    for quantity, values in numbers.items():
        own = parts[quantity].codes if quantity in parts else _binned(values, _edges(values, bins))
        grouping = Grouping(own, rest)
        rest = grouping.centred()
        if quantity in parts:
            parts[quantity] = parts[quantity]._replace(gain=Grouping(own, signals).gain)
        else:
            edges = _edges(values, _PART_BINS)
            key = {"of": list(quantity), "edges": edges}
            parts[quantity] = Candidate(key, _binned(values, edges), grouping.gain)
    for quantity, codes in many.items():
        if Grouping(codes, rest).evidence > _ID_EVIDENCE:
            keys.append({"of": list(quantity), "use": "embedding"})
            coded.append(codes)
    if all(codes.max() < FEW_VALUES for codes in coded):
        return keys
    singles = [Candidate(k, c, Grouping(c, signals).gain) for k, c in zip(keys, coded, strict=True)]
    for single in sorted(singles, key=lambda single: single.codes.max()):
        rest = rest - _SHRINKAGE * Grouping(single.codes, rest).told()
    atoms = sorted([*singles, *parts.values()], key=lambda atom: -atom.gain)[:_MOST_PARTS]
    _add_pairs(keys, atoms, rest)
    return keys


def _place(keys: list[dict[str, Any]], key: dict[str, Any]) -> int:
    if not any(each is key for each in keys):
        key.setdefault("use", "part")
        keys.append(key)
    return next(at for at, each in enumerate(keys) if each is key)


def _add_pairs(keys: list[dict[str, Any]], atoms: list[Candidate], rest: np.ndarray) -> None:
    """Greedily, as boosting would. A chosen pair may be paired again."""
    members = list(atoms)

    def gain_of(pair: tuple[int, int]) -> float:
        grouping = Grouping(_joined(*(members[at].codes for at in pair)), rest)
        fit = grouping.groups >= _FEWEST_GROUPS and grouping.evidence > _PAIR_EVIDENCE
        return grouping.gain if fit else 0.0

    gains = {pair: gain_of(pair) for pair in combinations(range(len(atoms)), 2)}
    for _ in range(_MOST_PAIRS):
        # Gains only fall as pairs are chosen, so the best are all that need measuring again.
        best = max(gains, key=gains.__getitem__, default=None)
        while best and (gain := gain_of(best)) != gains[best]:
            gains[best] = gain
            best = max(gains, key=gains.__getitem__)
        if best is None or gains.pop(best) < _LEAST_GAIN:
            return
        a, b = (members[at] for at in best)
        key = {"pair": [_place(keys, a.key), _place(keys, b.key)], "use": "means"}
        codes = _dense((a.codes * (b.codes.max() + 1) + b.codes).astype(float))
        keys.append(key)
        members.append(Candidate(key, codes, 0))
        rest = rest - _SHRINKAGE * Grouping(codes, rest).told()
        gains |= {(len(members) - 1, at): 1.0 for at in range(len(atoms)) if at not in best}
