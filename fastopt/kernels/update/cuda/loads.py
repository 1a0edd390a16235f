"""16-byte loads and stores of global memory, and an atomic addition."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastopt.runtime.intrinsics import ONLY_COMPILED, lowered
from fastopt.support.scalar import scalar

_GLOBAL = 1  # NVVM's address space


def _load_words(address: int, word: Any) -> tuple[Any, ...]:
    """The 16 aligned bytes at `address`."""
    raise NotImplementedError(ONLY_COMPILED)


@lowered(_load_words)
def _load(context: Any, address: Any, word: Any) -> Any:
    result = types.UniTuple(word.dtype, 128 // word.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(word.dtype), len(result))
        vector = builder.load(builder.inttoptr(args[0], kind.as_pointer(_GLOBAL)), align=16)
        words = [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(len(result))]
        return context.make_tuple(builder, result, words)

    return result(types.int64, word), generate


def _store_words(address: int, words: Sequence[Any]) -> None:
    raise NotImplementedError(ONLY_COMPILED)


@lowered(_store_words)
def _store(context: Any, address: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_value_type(words.dtype), len(words))(None)
        for i, word in enumerate(cgutils.unpack_tuple(builder, args[1])):
            vector = builder.insert_element(vector, word, ir.IntType(32)(i))
        builder.store(vector, builder.inttoptr(args[0], vector.type.as_pointer(_GLOBAL)), align=16)

    return types.void(types.int64, words), generate


def fetch_add(address: int, amount: int) -> int:
    """Add to an int64 atomically, and return what it was."""
    raise NotImplementedError(ONLY_COMPILED)


@lowered(fetch_add)
def _fetch_add(context: Any, address: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = builder.inttoptr(args[0], ir.IntType(64).as_pointer(_GLOBAL))
        return builder.atomic_rmw("add", target, args[1], "monotonic")

    return types.int64(types.int64, types.int64), generate


@cache
def unrolled(body: Callable[[Any, int], None], count: int) -> Callable[[Any, int], None]:
    """(args, first) calls body(args, i) for `count` values of i, a power of two.

    Only with constant indices does a local array become registers, and NVVM will not unroll a
    loop whose body is long.
    """
    if count == 1:
        return body
    half, step = unrolled(body, count // 2), count // 2

    @scalar
    def both(args: Any, first: int) -> None:
        half(args, first)
        half(args, first + step)

    return both


@cache
def vector_io(bits: Any, lanes: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """load and store(tile, first, address): `lanes` values of type `bits` at tile[first:]."""
    width = 8 * np.dtype(bits).itemsize
    word = np.uint64 if width == 64 else np.uint32
    per_word, per_vector = max(32 // width, 1), 128 // width

    @scalar
    def spread(args: Any, lane: int) -> None:
        tile, first, words = args
        tile[first + lane] = bits(words[lane // per_word] >> word(lane % per_word * width))

    @scalar
    def joined(tile: Any, first: int) -> Any:
        value = word(0)
        for lane in range(per_word):
            value = word(value | word(tile[first + lane]) << word(lane * width))
        return value

    @scalar
    def two(tile: Any, at: int) -> tuple[Any, ...]:
        return joined(tile, at), joined(tile, at + per_word)

    @scalar
    def four(tile: Any, at: int) -> tuple[Any, ...]:
        return two(tile, at) + two(tile, at + 2 * per_word)

    spread_all, words_at = unrolled(spread, per_vector), two if width == 64 else four

    @scalar
    def load_vector(args: Any, i: int) -> None:
        tile, first, address = args
        spread_all((tile, first + i * per_vector, _load_words(address + 16 * i, word)), 0)

    @scalar
    def store_vector(args: Any, i: int) -> None:
        tile, first, address = args
        _store_words(address + 16 * i, words_at(tile, first + i * per_vector))

    return unrolled(load_vector, lanes // per_vector), unrolled(store_vector, lanes // per_vector)
