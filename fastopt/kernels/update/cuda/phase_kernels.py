"""The CUDA kernels of phases. They take the same arguments and blocks as the update."""

from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.update._worklist import BLOCK_ELEMENTS, FIELDS, ROW_WORDS
from fastopt.kernels.update.cuda.groups import (
    ADDRESSES,
    HEIGHT,
    LENGTH,
    WIDTH,
    by_element,
    lanes_for,
    movers_for,
    tile_access,
    word_of,
)
from fastopt.kernels.update.cuda.kernel import (
    BLOCKS,
    FIRST_BLOCK,
    Kernel,
    cuda,
    sum_over_teams,
    update_by,
)
from fastopt.kernels.update.recipe import make_advance
from fastopt.kernels.update.variant import Spec
from fastopt.rules.parts import MOST_TERMS
from fastopt.runtime.intrinsics import address_of, pointer
from fastopt.support.scalar import scalar

MEANS = FIELDS.index("means")
_PER_THREAD = 8  # the fewest elements of a line that are worth a thread


def _make_terms(spec: Spec, lanes: int) -> tuple[Any, Any]:
    """load(tile, row, layout, start), and terms(tile, i, c), which gives a lone term twice."""
    advance, decode, bits = make_advance(spec, tile_access(lanes)), spec.full.decode, spec.full.bits
    first, last = spec.first_term * lanes, (len(spec.formats) - 1) * lanes

    @scalar
    def terms(tile: Any, i: int, c: Any) -> tuple[float, float]:
        advance(tile, i, np.uint32(0), c)
        return decode(bits(tile[first + i])), decode(bits(tile[last + i]))

    return movers_for(spec, by_element, lanes=lanes)[0], terms


def _over_blocks(spec: Spec) -> Any:
    """Fills the matrix, or leaves each block's sums at the kernel's last argument."""
    lanes = lanes_for(spec.formats) if spec.packed else 1
    (load, terms), real, word = _make_terms(spec, lanes), spec.real, word_of(spec.real)
    fills, target, size = spec.kind == "element", spec.targets[0], len(spec.formats) * lanes

    @scalar
    def work(row: Any, layout: int, block: int, common: Any) -> None:
        (_, sums, c), tile = common, cuda.local.array(size, word)
        start = block * BLOCK_ELEMENTS + cuda.threadIdx.x * lanes
        stop, first, second = min((block + 1) * BLOCK_ELEMENTS, row[LENGTH]), real(0), real(0)
        while start < stop:
            load(tile, row, layout, start)
            for i in range(min(lanes, stop - start)):
                found = terms(tile, i, c)
                first, second = first + found[0], second + found[1]
                if fills:
                    pointer(row[ADDRESSES + target], real)[start + i] = found[0]
            start += cuda.blockDim.x * lanes
        if not fills:
            totals = sum_over_teams(np.float64(first), np.float64(second), cuda.blockDim.x)
            if cuda.threadIdx.x == 0:
                own = pointer(sums + 8 * MOST_TERMS * cuda.blockIdx.x, np.float64)
                own[0], own[1] = totals

    return work


def _over_lines(spec: Spec) -> Any:
    """A team of threads for each row or column, as large as its length calls for."""
    (load, terms), real, word = _make_terms(spec, 1), spec.real, word_of(spec.real)
    per_row, size, targets = spec.kind == "row", len(spec.formats), spec.targets
    first_slot, last_slot = ADDRESSES + targets[0], ADDRESSES + targets[-1]

    @scalar
    def work(row: Any, layout: int, block: int, common: Any) -> None:
        c, tile, thread = common[2], cuda.local.array(size, word), cuda.threadIdx.x
        width, span, team = row[WIDTH], max(row[WIDTH] if per_row else row[HEIGHT], 1), 1
        while team < cuda.blockDim.x and 2 * team * _PER_THREAD <= span:
            team *= 2
        lines, teams = row[LENGTH] // span, cuda.blockDim.x // team
        done = block * teams
        while done < lines:
            line, place, first, second = done + thread // team, thread % team, 0.0, 0.0
            start = line * width if per_row else line // width * span * width + line % width
            while line < lines and place < span:
                load(tile, row, layout, start + (place if per_row else place * width))
                found = terms(tile, 0, c)
                first, second, place = first + found[0], second + found[1], place + team
            first, second = sum_over_teams(first, second, team)
            if line < lines and thread % team == 0:
                pointer(row[first_slot], real)[line] = first / span
                pointer(row[last_slot], real)[line] = second / span
            done += row[BLOCKS] * teams

    return work


@cache
def phase_kernel(spec: Spec) -> Kernel:
    make = _over_lines if spec.kind in ("row", "column") else _over_blocks
    return update_by(spec, make(spec), spec.name)


def _join_means(rows: int, first: int, last: int, sums: int, unused: int) -> None:
    """A block for each row turns its blocks' sums into the means numbered `first` and `last`."""
    row, totals = pointer(rows + 8 * ROW_WORDS * cuda.blockIdx.x, np.int64), (0.0, 0.0)
    for block in range(cuda.threadIdx.x, row[BLOCKS], cuda.blockDim.x):
        own = pointer(sums + 8 * MOST_TERMS * (row[FIRST_BLOCK] + block), np.float64)
        totals = totals[0] + own[0], totals[1] + own[1]
    totals = sum_over_teams(totals[0], totals[1], cuda.blockDim.x)
    if cuda.threadIdx.x == 0:
        means = pointer(address_of(row, np.int64) + 8 * MEANS, np.float64)
        means[first], means[last] = totals[0] / row[LENGTH], totals[1] / row[LENGTH]


MEANS_KERNEL = Kernel(_join_means, "join_means")
