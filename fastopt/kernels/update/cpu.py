"""The CPU kernels: one vectorised pass over a block. _update.pyx cuts the blocks."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.linalg.runs import prefetch
from fastopt.kernels.linalg.tiles import largest_of_16, spread_over_16, total_of
from fastopt.kernels.update._update import CALL_FIELDS
from fastopt.kernels.update.formats import FLOAT64, FORMATS, TILE, Format, base_for, pack, unpack
from fastopt.kernels.update.norms import norm_from, tiny_scale
from fastopt.kernels.update.recipe import make_carry, make_loop, make_prepare, noise_key
from fastopt.kernels.update.variant import GRAD, Spec
from fastopt.rules.elementwise import LIMIT
from fastopt.runtime.compiler import compile_kernel, explaining
from fastopt.runtime.devices import CACHE_LINE
from fastopt.runtime.intrinsics import pointer, read_tuple, struct_type
from fastopt.support.scalar import scalar

Call = struct_type("Call", CALL_FIELDS[: CALL_FIELDS.index("addresses")], __name__)
CALL_LIKE = (0,) * len(Call._fields)
HEAD = len(CALL_LIKE)
# Past the cache, the processor's own prefetcher lets arithmetic and memory take turns. Asking for a
# few lines at a time, well ahead, overlaps them; long bursts of requests are slower than none.
_RUN, _AHEAD = 64, 1024
_CHUNK = 512  # elements of 8-bit state that are unpacked at a time


@cache
def access(format_: Format) -> tuple[Callable[..., Any], Callable[..., None]]:
    bits = format_.bits

    @scalar
    def read(addresses: Any, operand: int, i: int) -> Any:
        return pointer(addresses[operand], bits)[i]

    @scalar
    def write(addresses: Any, operand: int, i: int, value: Any) -> None:
        pointer(addresses[operand], bits)[i] = value

    return read, write


@scalar
def move_codes(call: Any, slot: int, span: Any, coarse: int, signed: bool, store: bool) -> None:
    """Unpack or pack whole tiles. Bases are spread over their elements so that loops vectorise."""
    first, tiles = span[0], (span[1] + TILE - 1) // TILE
    codes, values = pointer(slot + first, np.uint8), pointer(coarse, np.uint16)
    bases = pointer(slot + (call.total + TILE - 1) // TILE * TILE + first // TILE * 2, np.uint16)
    for tile in range(tiles):
        if store:
            bases[tile] = base_for(largest_of_16(coarse + 2 * TILE * tile), signed)
        spread_over_16(call.scratch + 2 * TILE * tile, bases[tile])
    spread = pointer(call.scratch, np.uint16)
    for i in range(tiles * TILE):
        if store:
            codes[i] = pack(values[i], spread[i], signed)
        else:
            values[i] = unpack(codes[i], spread[i], signed)


def _make_update(spec: Spec) -> Callable[[Any], None]:
    operands = len(spec.formats)
    tile_like, stored = (0,) * operands, spec.first_term
    prepare, loop = make_prepare(spec), make_loop(spec, access)
    packed, sizes = tuple(spec.packed), tuple(np.dtype(f.bits).itemsize for f in spec.formats)
    stores = spec.phase is None

    def update(words: Any) -> None:
        call = Call(*read_tuple(words, CALL_LIKE))
        c = prepare(call.settings, call.step, call.control, call.numbers)
        key = np.uint32(noise_key(call.salt, call.step) + call.start)
        addresses = pointer(call.scratch, np.int64)
        run, fetched = (_RUN, _RUN) if call.streams else (max(call.length, 1), 0)
        for done in range(0, call.length, run):
            for at in range(operands):
                addresses[at] = words[HEAD + at] + done * sizes[at]
                for line in range(0, fetched * sizes[at] if at < stored else 0, CACHE_LINE):
                    prefetch(addresses[at] + _AHEAD * sizes[at] + line)
            count = min(run, call.length - done)
            loop(read_tuple(addresses, tile_like), count, np.uint32(key + done), c)

    def update_packed(words: Any) -> None:
        call = Call(*read_tuple(words, CALL_LIKE))
        c = prepare(call.settings, call.step, call.control, call.numbers)
        addresses = pointer(call.scratch + 2 * _CHUNK, np.int64)
        for done in range(0, call.length, _CHUNK):
            span = call.start + done, min(_CHUNK, call.length - done)
            for at in range(operands):
                addresses[at] = words[HEAD + at] + done * sizes[at]
            for at, signed in packed:
                addresses[at] = call.scratch + 2 * _CHUNK * at
                move_codes(call, words[HEAD + at], span, addresses[at], signed, False)
            tile = read_tuple(addresses, tile_like)
            key = np.uint32(noise_key(call.salt, call.step) + span[0])
            loop(tile, span[1], key, c)
            for at, signed in packed:
                if stores:
                    move_codes(call, words[HEAD + at], span, addresses[at], signed, True)

    return update_packed if packed else update


def compile_rule(spec: Spec, body: Callable[[Any], None], name: str) -> int:
    with explaining(f"the rule {spec.rule.name}", LIMIT):
        return compile_kernel(body, name, spec.rule.functions)


@cache
def update_kernel(spec: Spec) -> int:
    return compile_rule(spec, _make_update(spec), spec.name)


@cache
def carry_kernel(spec: Spec) -> int:
    carry = make_carry(spec)

    def carry_on(words: Any) -> None:
        call = Call(*read_tuple(words, CALL_LIKE))
        carry(call.settings, call.step, call.numbers)

    return compile_rule(spec, carry_on, f"carry_{spec.name}")


@cache
def norm_kernel(number: int) -> int:
    """Joins a block's gradient to the norm at `control`."""
    format_: Any = FORMATS[number]
    bits, decode, size = format_.bits, format_.decode, np.dtype(format_.bits).itemsize
    real, lanes = np.float64 if format_ is FLOAT64 else np.float32, 128
    tiny = tiny_scale(real)

    @scalar
    def squares(call: Any, address: int, scale: Any) -> float:
        # A sum for each lane vectorises without leaving the order of additions to the compiler.
        sums = pointer(call.scratch, real)
        for lane in range(lanes):
            sums[lane] = 0
        for done in range(0, call.length, lanes):
            grad = pointer(address + done * size, bits)
            for line in range(0, lanes * size if call.streams else 0, CACHE_LINE):
                prefetch(address + (done + _AHEAD) * size + line)
            for lane in range(min(lanes, call.length - done)):
                g = scale * decode(grad[lane])
                sums[lane] += g * g
        return total_of(sums, lanes)

    def find_norm(words: Any) -> None:
        call, address = Call(*read_tuple(words, CALL_LIKE)), words[HEAD + GRAD]
        plain = squares(call, address, real(1))
        scaled = 0.0 if plain < math.inf else squares(call, address, tiny)
        norm, so_far = norm_from(plain, scaled, tiny), pointer(call.control, np.float64)
        so_far[0] = math.hypot(so_far[0], norm) if so_far[0] else norm

    return compile_kernel(find_norm, f"norm_{format_.name}")
