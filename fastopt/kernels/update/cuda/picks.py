"""A gradient of rows on a GPU: the words that the host lists for it, and how a thread reads them.

The host finds the repeats, so that an index out of range is refused before anything changes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.update._picks import Picker
from fastopt.kernels.update._worklist import FIELDS
from fastopt.kernels.update.cuda.groups import element_address, lanes_for, tile_access
from fastopt.kernels.update.formats import Format
from fastopt.kernels.update.recipe import make_advance, make_catch_up, make_missed
from fastopt.kernels.update.variant import GRAD, Spec
from fastopt.rules.definition import AVERAGE
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar

PICKS, SETTINGS = map(FIELDS.index, ("picks", "settings"))
GROUPS_PER_BLOCK = 1024  # of an update; elements or rows, in the other kernels
_HEAD = 3


class Picks(NamedTuple):
    """As `Picker.export` gives them, but with pointers."""

    distinct: int
    width: int
    moved_at: int
    rows: Any
    heads: Any
    following: Any


def words_for(picker: Picker) -> np.ndarray:
    width, moved_at, rows, heads, following = picker.export()
    return np.concatenate([np.array([len(rows), width, moved_at]), rows, heads, following])


@scalar
def picks_at(address: int) -> Picks:
    words, rows = pointer(address, np.int64), address + 8 * _HEAD
    heads, following = rows + 8 * words[0], rows + 16 * words[0]
    return Picks(
        words[0], words[1], words[2],
        pointer(rows, np.int64), pointer(heads, np.int64), pointer(following, np.int64),
    )  # fmt: skip


@scalar
def groups_in_row(width: int, lanes: int) -> int:
    """The most groups that a row reaches into, counted from the table's start."""
    return (width + lanes - 1) // lanes + (width % lanes != 0)


def make_sum(format_: Format) -> Callable[[Any, int, Picks, int, int], float]:
    """(row of the worklist, layout, picks, which distinct row, column) → its gradient."""
    bits, decode, size = format_.bits, format_.decode, np.dtype(format_.bits).itemsize

    @scalar
    def total(row: Any, layout: int, picks: Picks, at: int, column: int) -> float:
        position, found = picks.heads[at], -0.0
        while position >= 0:
            address = element_address(row, layout, GRAD, size, position * picks.width + column)
            found += decode(bits(pointer(address, bits)[0]))
            position = picks.following[position]
        return found

    return total


def make_advance_group(spec: Spec) -> Callable[..., None]:
    """Updates the elements of a loaded group that lie in picked rows, from the row `at` on."""
    lanes, real, total = lanes_for(spec.formats), spec.real, make_sum(spec.formats[0])
    access, encode = tile_access(lanes), spec.formats[GRAD].encode
    advance, averages = make_advance(spec, access), AVERAGE in spec.slots
    missed, catch_up = make_missed(spec), make_catch_up(spec, access) if averages else _nothing

    @scalar
    def advance_group(tile: Any, row: Any, layout: int, at: int, start: int, common: Any) -> None:
        picks, (step, key, c) = picks_at(row[PICKS]), common
        while at < picks.distinct and picks.rows[at] * picks.width < start + lanes:
            first, share = picks.rows[at] * picks.width - start, real(0)
            if averages:
                moved_at = pointer(picks.moved_at, np.int64)[picks.rows[at]]
                share = missed(row[SETTINGS], moved_at, step)
            for i in range(max(first, 0), min(first + picks.width, lanes)):
                gradient = real(total(row, layout, picks, at, i - first))
                tile[GRAD * lanes + i] = encode(gradient, np.uint32(0), False)
                catch_up(tile, i, share)
                advance(tile, i, np.uint32(key + np.uint32(start & 0xFFFFFFFF)), c)
            at += 1

    return advance_group


@scalar
def _nothing(tile: Any, i: int, share: float) -> None:
    pass
