"""Matrix arithmetic in vector registers, written as LLVM vector instructions.

Nothing is masked: rows are read and written in whole vectors, so every matrix needs slack up to
the next multiple of VECTOR_BYTES. What lands in the slack is never used. Strides are in bytes.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastopt.runtime.compiler import compiled


def _vector_unit() -> tuple[int, int]:
    """Bytes in a vector register, and how many there are, on the CPU that Numba compiles for."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return 16, 32
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return (64, 32) if "+avx512f" in enabled else (32, 16) if "+avx" in enabled else (16, 16)


VECTOR_BYTES, _REGISTERS = _vector_unit()
PANEL_VECTORS = _REGISTERS // 8

# What becomes of a finished sum: kept, clamped at zero, or kept where the old C was positive.
KEEP, RECTIFY, GATE = range(3)


class Product(NamedTuple):
    """C[i, :] = finish(start[i, :] + Σₖ A[i, k]·B[k, :]), as addresses and strides."""

    rows: int
    vectors: int
    depth: int
    a: int
    a_row: int
    a_step: int
    b: int
    b_step: int
    c: int
    c_row: int
    start: int
    start_row: int
    finish: int


_WORD = ir.IntType(64)
_LANE = ir.IntType(32)


class Vectors:
    """An IR builder's vector operations on one element type."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.builder = builder
        self.element = context.get_value_type(dtype.dtype)
        self.itemsize = dtype.dtype.bitwidth // 8
        self.lanes = VECTOR_BYTES // self.itemsize
        self.type = ir.VectorType(self.element, self.lanes)
        self.zero = self.type(None)

    def at(self, address: Any, index: Any, stride: Any) -> Any:
        index, stride = (_WORD(n) if isinstance(n, int) else n for n in (index, stride))
        return self.builder.add(address, self.builder.mul(index, stride))

    def load(self, address: Any, kind: Any = None) -> Any:
        target = self.builder.inttoptr(address, (kind or self.type).as_pointer())
        return self.builder.load(target, align=self.itemsize)

    def store(self, value: Any, address: Any) -> None:
        target = self.builder.inttoptr(address, value.type.as_pointer())
        self.builder.store(value, target, align=self.itemsize)

    def shuffle(self, first: Any, second: Any, lanes: Any) -> Any:
        picks = [_LANE(lane) for lane in lanes]
        return self.builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(picks))(picks))

    def splat(self, value: Any, lanes: int = 0) -> Any:
        one = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, _LANE(0))
        return self.shuffle(one, one, [0] * (lanes or self.lanes))

    def variable(self, value: Any) -> Any:
        slot = cgutils.alloca_once(self.builder, value.type)
        self.builder.store(value, slot)
        return slot

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index


def emit_multiply_add(builder: Any, *operands: Any) -> Any:
    kind = operands[0].type
    vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if vector else kind.intrinsic_name
    signature = ir.FunctionType(kind, [kind] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.{suffix}")
    return builder.call(function, operands)


@intrinsic
def multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, in one instruction where the processor has one."""
    return a(a, a, a), lambda context, builder, _, args: emit_multiply_add(builder, *args)


def _emit_tile(v: Vectors, p: Product, top: Any, height: int, width: int) -> None:
    """A height × width block of C stays in registers for the whole depth."""
    builder = v.builder
    cells = [(i, j) for i in range(height) for j in range(width)]

    def cell(base: Any, stride: Any, i: int, j: int) -> Any:
        return v.at(v.at(v.at(base, top, stride), i, stride), j, VECTOR_BYTES)

    sums = {(i, j): v.variable(v.load(cell(p.start, p.start_row, i, j))) for i, j in cells}
    with v.loop(p.depth) as k:
        b_row = [v.load(v.at(v.at(p.b, k, p.b_step), j, VECTOR_BYTES)) for j in range(width)]
        for i in range(height):
            a = v.splat(v.load(cell(v.at(p.a, k, p.a_step), p.a_row, i, 0), v.element))
            for j, b in enumerate(b_row):
                builder.store(
                    emit_multiply_add(builder, a, b, builder.load(sums[i, j])), sums[i, j]
                )
    for finish in (KEEP, RECTIFY, GATE):
        with builder.if_then(builder.icmp_signed("==", p.finish, _WORD(finish))):
            for i, j in cells:
                value, target = builder.load(sums[i, j]), cell(p.c, p.c_row, i, j)
                if finish == RECTIFY:  # in the form that lets NaN through
                    value = builder.select(builder.fcmp_ordered("<", value, v.zero), v.zero, value)
                elif finish == GATE:
                    active = builder.fcmp_ordered(">", v.load(target), v.zero)
                    value = builder.select(active, value, v.zero)
                v.store(value, target)


@intrinsic
def multiply_panel(context: Any, dtype: Any, product: Any) -> Any:
    """A `Product` of at most PANEL_VECTORS vectors across."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, builder, dtype)
        p = Product(*cgutils.unpack_tuple(builder, args[1]))
        for width in range(1, PANEL_VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", p.vectors, _WORD(width))):
                done = _WORD(0)
                for height in (8 if 8 * width <= _REGISTERS // 2 else 6, 4, 2, 1):
                    count = builder.udiv(builder.sub(p.rows, done), _WORD(height))
                    with v.loop(count) as index:
                        _emit_tile(v, p, v.at(done, index, height), height, width)
                    done = v.at(done, count, height)

    return types.void(dtype, product), generate


@intrinsic
def dot(context: Any, dtype: Any, a: Any, b: Any, length: Any) -> Any:
    """Σ a[i]·b[i] over `length` values at two addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        v = Vectors(context, builder, dtype)
        _, a, b, length = args
        total, whole = v.variable(v.zero), builder.udiv(length, _WORD(v.lanes))

        def added(index: Any) -> Any:
            factors = [v.load(v.at(address, index, VECTOR_BYTES)) for address in (a, b)]
            return emit_multiply_add(builder, *factors, builder.load(total))

        with v.loop(whole) as index:
            builder.store(added(index), total)
        rest = builder.trunc(builder.urem(length, _WORD(v.lanes)), _LANE)
        with builder.if_then(builder.icmp_signed(">", rest, _LANE(0))):
            numbers = ir.VectorType(_LANE, v.lanes)([_LANE(lane) for lane in range(v.lanes)])
            inside = builder.icmp_signed("<", numbers, v.splat(rest))
            builder.store(builder.select(inside, added(whole), builder.load(total)), total)
        value, half = builder.load(total), v.lanes // 2
        while half:
            halves = [v.shuffle(value, value, range(at, at + half)) for at in (0, half)]
            value, half = builder.fadd(*halves), half // 2
        return builder.extract_element(value, _LANE(0))

    return dtype.dtype(dtype, types.int64, types.int64, types.int64), generate


@intrinsic
def transpose_square(context: Any, dtype: Any, operands: Any) -> Any:
    """(source, its stride, its last row, target, its stride): lanes × lanes values."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, builder, dtype)
        source, source_row, last, target, target_row = cgutils.unpack_tuple(builder, args[1])
        indices = [
            builder.select(builder.icmp_signed("<", last, _WORD(i)), last, _WORD(i))
            for i in range(v.lanes)
        ]
        rows = [v.load(v.at(source, index, source_row)) for index in indices]
        half = v.lanes // 2
        zips = [[at + i + side for i in range(half) for side in (0, v.lanes)] for at in (0, half)]
        for _ in range(half.bit_length()):  # a perfect shuffle, log₂(lanes) times over
            rows = [v.shuffle(rows[i], rows[i + half], z) for i in range(half) for z in zips]
        for i, row in enumerate(rows):
            v.store(row, v.at(target, i, target_row))

    return types.void(dtype, operands), generate


@intrinsic
def copy_vector(context: Any, dtype: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, builder, dtype)
        v.store(v.load(args[1]), args[2])

    return types.void(dtype, types.int64, types.int64), generate


_SIXTEEN = ir.VectorType(ir.IntType(16), 16)


@intrinsic
def largest_of_16(context: Any, address: Any) -> Any:
    """The largest of 16 uint16s, ignoring their top bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(builder.inttoptr(args[0], _SIXTEEN.as_pointer()), align=2)
        kind = ir.FunctionType(_SIXTEEN.element, [_SIXTEEN])
        reduce = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.vector.reduce.umax.v16i16"
        )
        return builder.call(reduce, [builder.and_(values, _SIXTEEN([0x7FFF] * 16))])

    return types.uint16(types.int64), generate


@intrinsic
def spread_over_16(context: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        one = builder.insert_element(_SIXTEEN(None), args[1], _LANE(0))
        values = builder.shuffle_vector(one, one, ir.VectorType(_LANE, 16)(None))
        builder.store(values, builder.inttoptr(args[0], _SIXTEEN.as_pointer()), align=2)

    return types.void(types.int64, types.uint16), generate


@compiled
def total_of(values: Any, count: int) -> float:
    """A float64 sum in a fixed order. Four partial sums hide the latency of an addition."""
    a = b = c = d = 0.0
    for i in range(0, count - 3, 4):
        a, b, c, d = a + values[i], b + values[i + 1], c + values[i + 2], d + values[i + 3]
    for i in range(count & ~3, count):
        a += values[i]
    return (a + b) + (c + d)
