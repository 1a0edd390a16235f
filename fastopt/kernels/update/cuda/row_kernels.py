"""The CUDA kernels for gradients of rows. They take the same arguments as the dense ones."""

import math
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.update.cuda.groups import by_element, lanes_for, movers_for, word_of
from fastopt.kernels.update.cuda.kernel import (
    COUNTER,
    FIRST_BLOCK,
    LAYOUT,
    NORM,
    Kernel,
    add_squares,
    cuda,
    leave_norm,
    row_of,
    update_by,
)
from fastopt.kernels.update.cuda.picks import (
    GROUPS_PER_BLOCK,
    PICKS,
    groups_in_row,
    make_advance_group,
    make_sum,
    picks_at,
)
from fastopt.kernels.update.formats import FLOAT64, Format
from fastopt.kernels.update.norms import tiny_scale
from fastopt.kernels.update.variant import Spec
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar


@scalar
def _own(block: int, count: int) -> range:
    start = block * GROUPS_PER_BLOCK
    return range(start + cuda.threadIdx.x, min(start + GROUPS_PER_BLOCK, count), cuda.blockDim.x)


@cache
def update_kernel(spec: Spec) -> Kernel:
    """Rows that share a group, such as a tile of 8-bit state, are left to the first one."""
    lanes, word = lanes_for(spec.formats), word_of(spec.real)
    load, store = movers_for(spec, by_element, loads_gradient=False)
    advance_group, tile_size = make_advance_group(spec), len(spec.formats) * lanes

    @scalar
    def work(row: Any, layout: int, block: int, common: Any) -> None:
        picks, tile = picks_at(row[PICKS]), cuda.local.array(tile_size, word)
        groups = groups_in_row(picks.width, lanes)
        for group in _own(block, picks.distinct * groups):
            at = group // groups
            first = picks.rows[at] * picks.width
            start = (first // lanes + group % groups) * lanes
            taken = (picks.rows[at - 1] + 1) * picks.width if at else 0
            if taken <= start < first + picks.width:
                load(tile, row, layout, start)
                advance_group(tile, row, layout, at, start, common)
                store(tile, row, layout, start)

    return update_by(spec, work, f"rows_{spec.name}")


@cache
def norm_kernel(format_: Format) -> Kernel:
    real, total = np.float64 if format_ is FLOAT64 else np.float32, make_sum(format_)
    tiny = tiny_scale(real)

    def find_norm(rows: int, count: int, layouts: int, control: int, norms: int) -> None:
        row, totals = row_of(rows, count, cuda.blockIdx.x), (real(0), real(0))
        picks, layout = picks_at(row[PICKS]), layouts + 8 * row[LAYOUT]
        for at in _own(cuda.blockIdx.x - row[FIRST_BLOCK], picks.distinct * picks.width):
            value = real(total(row, layout, picks, at // picks.width, at % picks.width))
            totals = add_squares(totals, value, tiny)
        leave_norm(totals, tiny, row, control, norms)

    return Kernel(find_norm, f"rows_norm_{format_.name}")


def _note_steps(rows: int, count: int, layouts: int, control: int, unused: int) -> None:
    """After the update and with its blocks: many of its threads read one row's last step."""
    row = row_of(rows, count, cuda.blockIdx.x)
    picks = picks_at(row[PICKS])
    if picks.moved_at and (not control or math.isfinite(pointer(control, np.float64)[NORM])):
        for at in _own(cuda.blockIdx.x - row[FIRST_BLOCK], picks.distinct):
            pointer(picks.moved_at, np.int64)[picks.rows[at]] = pointer(row[COUNTER], np.int64)[0]


NOTE_KERNEL = Kernel(_note_steps, "note_steps")
