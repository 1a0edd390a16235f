"""Arithmetic on one short run of values, which has no slack beyond its end.

A run is taken in the widest vectors that fit. A compiler's own loop would be scalar at this length.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastopt.kernels.linalg.tiles import VECTOR_BYTES, Vectors, emit_multiply_add
from fastopt.runtime.devices import CACHE_LINE
from fastopt.support.scalar import scalar

_WORD, _LANE = ir.IntType(64), ir.IntType(32)


def _emit_pieces(v: Vectors, count: Any, piece: Callable[[Any, int], None]) -> None:
    """Calls piece(offset in bytes, lanes) until `count` values are covered."""
    builder, lanes = v.builder, v.lanes
    with v.loop(builder.udiv(count, _WORD(lanes))) as index:
        piece(builder.mul(index, _WORD(VECTOR_BYTES)), lanes)
    while lanes := lanes // 2:
        with builder.if_then(
            builder.icmp_signed("!=", builder.and_(count, _WORD(lanes)), _WORD(0))
        ):
            piece(builder.mul(builder.and_(count, _WORD(-2 * lanes)), _WORD(v.itemsize)), lanes)


@intrinsic
def copy_run(context: Any, dtype: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v, (_, target, source, count) = Vectors(context, builder, dtype), args

        def piece(at: Any, lanes: int) -> None:
            values = v.load(builder.add(source, at), ir.VectorType(v.element, lanes))
            v.store(values, builder.add(target, at))

        _emit_pieces(v, count, piece)

    return types.void(dtype, types.int64, types.int64, types.int64), generate


@intrinsic
def add_run(
    context: Any, dtype: Any, target: Any, start: Any, factor: Any, source: Any, count: Any
) -> Any:
    """target = start + factor·source, for `count` values at three addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v, (_, target, start, factor, source, count) = Vectors(context, builder, dtype), args

        def piece(at: Any, lanes: int) -> None:
            kind = ir.VectorType(v.element, lanes)
            terms = [v.load(builder.add(address, at), kind) for address in (source, start)]
            v.store(
                emit_multiply_add(builder, v.splat(factor, lanes), *terms), builder.add(target, at)
            )

        _emit_pieces(v, count, piece)

    word = types.int64
    return types.void(dtype, word, word, dtype.dtype, word, word), generate


@intrinsic
def count_at_most(context: Any, dtype: Any, values: Any, vectors: Any, limit: Any) -> Any:
    """How many of the values in so many whole vectors at an address do not exceed `limit`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        v, (_, values, vectors, limit) = Vectors(context, builder, dtype), args
        total = v.variable(_WORD(0))
        with v.loop(vectors) as index:
            hits = builder.fcmp_ordered(
                "<=", v.load(v.at(values, index, VECTOR_BYTES)), v.splat(limit)
            )
            bits = builder.zext(builder.bitcast(hits, ir.IntType(v.lanes)), _WORD)
            builder.store(builder.add(builder.load(total), builder.ctpop(bits)), total)
        return builder.load(total)

    return types.int64(dtype, types.int64, types.int64, dtype.dtype), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = builder.inttoptr(args[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [target.type, _LANE, _LANE, _LANE])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [target, _LANE(0), _LANE(3), _LANE(1)])  # read, keep near, data

    return types.void(types.int64), generate


@scalar
def prefetch_run(address: int, nbytes: int) -> None:
    line = address & -CACHE_LINE
    while line < address + nbytes:
        prefetch(line)
        line += CACHE_LINE
