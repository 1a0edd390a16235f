"""How one GPU thread moves a group of adjacent elements between memory and its tile.

A tile is a flat local array of stored bits, `lanes` for each operand. A function here takes
(tile, row, layout, start), where `row` points at a row of the worklist.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.update._worklist import FIELDS
from fastopt.kernels.update.cuda.loads import vector_io
from fastopt.kernels.update.formats import INT8, TILE, Format, base_for, pack, unpack
from fastopt.kernels.update.recipe import Access
from fastopt.kernels.update.variant import GRAD, Spec
from fastopt.runtime.intrinsics import pointer
from fastopt.support.scalar import scalar

Mover = Callable[[Any, Any, int, int], None]

LENGTH, OPERANDS, NDIM, ADDRESSES = map(FIELDS.index, ("length", "operands", "ndim", "addresses"))
HEIGHT, WIDTH = map(FIELDS.index, ("height", "width"))


def lanes_for(formats: tuple[Format, ...]) -> int:
    """So many that the narrowest operand fills a 16-byte load."""
    return TILE if INT8 in formats else 16 // min(np.dtype(f.bits).itemsize for f in formats)


def word_of(real: Any) -> Any:
    """The type of a tile's entries."""
    return np.uint64 if real is np.float64 else np.uint32


def tile_access(lanes: int) -> Access:
    @cache
    def access(format_: Format) -> tuple[Callable[..., Any], Callable[..., None]]:
        bits = format_.bits

        @scalar
        def read(tile: Any, operand: int, i: int) -> Any:
            return bits(tile[operand * lanes + i])

        @scalar
        def write(tile: Any, operand: int, i: int, value: Any) -> None:
            tile[operand * lanes + i] = value

        return read, write

    return access


def by_vector(operand: int, format_: Format, lanes: int) -> tuple[Mover, Mover]:
    """Load and store for a whole group of a packed, aligned operand."""
    (load_all, store_all), size = vector_io(format_.bits, lanes), np.dtype(format_.bits).itemsize

    @scalar
    def load(tile: Any, row: Any, layout: int, start: int) -> None:
        load_all((tile, operand * lanes, row[ADDRESSES + operand] + start * size), 0)

    @scalar
    def store(tile: Any, row: Any, layout: int, start: int) -> None:
        store_all((tile, operand * lanes, row[ADDRESSES + operand] + start * size), 0)

    return load, store


@scalar
def element_address(row: Any, layout: int, operand: int, size: int, index: Any) -> int:
    address, words, width = row[ADDRESSES + operand], pointer(layout, np.int64), 1 + row[OPERANDS]
    if row[NDIM] == 0:
        return address + index * size
    for axis in range(row[NDIM] - 1, 0, -1):
        outer = np.int64(np.uint64(index) // np.uint64(words[axis * width]))
        address += (index - outer * words[axis * width]) * words[axis * width + 1 + operand]
        index = outer
    return address + index * words[1 + operand]


def by_element(operand: int, format_: Format, lanes: int) -> tuple[Mover, Mover]:
    """Load and store for any strides and alignment, and for a tensor's last few elements."""
    bits, size = format_.bits, np.dtype(format_.bits).itemsize

    @scalar
    def load(tile: Any, row: Any, layout: int, start: int) -> None:
        for i in range(min(lanes, row[LENGTH] - start)):
            source = pointer(element_address(row, layout, operand, size, start + i), bits)
            tile[operand * lanes + i] = source[0]

    @scalar
    def store(tile: Any, row: Any, layout: int, start: int) -> None:
        for i in range(min(lanes, row[LENGTH] - start)):
            target = pointer(element_address(row, layout, operand, size, start + i), bits)
            target[0] = bits(tile[operand * lanes + i])

    return load, store


def by_code(operand: int, signed: bool) -> tuple[Mover, Mover]:
    """Load and store for 8-bit state, which always holds whole, aligned tiles."""
    (load_codes, store_codes), first = vector_io(np.uint8, TILE), operand * TILE

    @scalar
    def base_of(row: Any, start: int) -> Any:
        codes = (row[LENGTH] + TILE - 1) // TILE * TILE
        return pointer(row[ADDRESSES + operand] + codes + start // TILE * 2, np.uint16)

    @scalar
    def load(tile: Any, row: Any, layout: int, start: int) -> None:
        load_codes((tile, first, row[ADDRESSES + operand] + start), 0)
        base = np.uint16(base_of(row, start)[0])
        for i in range(first, first + TILE):
            tile[i] = unpack(np.uint8(tile[i]), base, signed)

    @scalar
    def store(tile: Any, row: Any, layout: int, start: int) -> None:
        largest = np.uint16(0)
        for i in range(first, first + TILE):
            largest = max(largest, np.uint16(tile[i] & 0x7FFF))
        base = base_for(largest, signed)
        base_of(row, start)[0] = base
        for i in range(first, first + TILE):
            tile[i] = pack(np.uint16(tile[i]), base, signed)
        store_codes((tile, first, row[ADDRESSES + operand] + start), 0)

    return load, store


def by_line(operand: int, format_: Format, lanes: int, per_row: bool) -> Mover:
    """Loads each element's value from a slot that is per row or per column."""
    bits = format_.bits

    @scalar
    def load(tile: Any, row: Any, layout: int, start: int) -> None:
        for i in range(min(lanes, row[LENGTH] - start)):
            line = (start + i) // row[WIDTH]
            if not per_row:
                line = (line // row[HEIGHT] - line) * row[WIDTH] + start + i
            tile[operand * lanes + i] = pointer(row[ADDRESSES + operand], bits)[line]

    return load


def _in_turn(movers: list[Mover]) -> Mover:
    if len(movers) == 1:
        return movers[0]
    earlier, last = _in_turn(movers[:-1]), movers[-1]

    @scalar
    def move(tile: Any, row: Any, layout: int, start: int) -> None:
        earlier(tile, row, layout, start)
        last(tile, row, layout, start)

    return move


def movers_for(
    spec: Spec, way: Callable[..., tuple[Mover, Mover]], loads_gradient: bool = True, lanes: int = 0
) -> tuple[Mover, Mover]:
    """Load every operand, and store those that an update changes, `by_vector` or `by_element`.

    A row with slots of lines is never moved by vector.
    """
    lanes, packed = lanes or lanes_for(spec.formats), dict(spec.packed)
    lines = {at: per == "row" for per in ("row", "column") for at in spec.operands_per(per)}
    loads, stores = [], []
    for at, format_ in enumerate(spec.formats[: spec.first_term]):
        load, store = by_code(at, packed[at]) if at in packed else way(at, format_, lanes)
        if at in lines:
            loads += [by_line(at, format_, lanes, lines[at])] * (way is by_element)
        elif at == GRAD:
            loads += [load] * loads_gradient
        else:
            loads.append(load)
            stores.append(store)
    return _in_turn(loads), _in_turn(stores)
