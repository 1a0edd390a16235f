"""Storage formats: how stored bits become a number, and how a number is rounded back.

Everything here is 32-bit integer arithmetic on one element, which vectorises on any CPU and
gives the same bits on a GPU. Each step is cast, or Numba would widen it to 64 bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint16, uint32

from fastopt.runtime.intrinsics import bitcast
from fastopt.support.scalar import scalar

_MAGNITUDE, _QUIET_NAN = 0x7FFFFFFF, 0x7FC00000


class Format(NamedTuple):
    """`decode(bits)`, and `encode(value, noise, stochastic)` where noise is 32 random bits."""

    name: str
    bits: Any
    decode: Callable[[Any], float]
    encode: Callable[[float, Any, bool], Any]


@scalar
def scramble(x: Any) -> Any:
    """A hash of 32 bits. Its high bits are the best."""
    x = uint32(uint32(x ^ (x >> uint32(16))) * uint32(0x21F0AAAD))
    return uint32(uint32(x ^ (x >> uint32(15))) * uint32(0x735A2D97))


@scalar
def _round_off(magnitude: Any, dropped: int, noise: Any, stochastic: bool) -> Any:
    """Drop low bits: up with the chance that keeps the mean, or else to the nearest even."""
    nearest = int32((1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1))
    bump = int32(noise >> uint32(32 - dropped)) if stochastic else nearest
    return int32(int32(magnitude + bump) >> dropped)


@scalar
def _split(value: Any) -> tuple[Any, Any]:
    """A float32's sign as bit 15, and its magnitude with room to round up without overflow."""
    bits = bitcast(float32(value), int32)
    return int32(bits >> 16 & 0x8000), min(int32(bits & _MAGNITUDE), int32(_QUIET_NAN))


def _native(name: str, real: Any, bits: Any) -> Format:
    @scalar
    def decode(stored: Any) -> float:
        return bitcast(bits(stored), real)

    @scalar
    def encode(value: float, noise: Any, stochastic: bool) -> Any:
        return bitcast(real(value), bits)

    return Format(name, bits, decode, encode)


@scalar
def _decode_bfloat16(stored: Any) -> float:
    return bitcast(uint32(uint32(stored) << uint32(16)), float32)


@scalar
def _encode_bfloat16(value: float, noise: Any, stochastic: bool) -> Any:
    rounded = _round_off(bitcast(float32(value), int32), 16, noise, stochastic)
    return uint16(rounded if value == value else int32(_QUIET_NAN >> 16))


# A float16 below this is subnormal. Adding it gives such a number a fixed exponent.
_HALF_TINY = float32(2.0**-14)
_HALF_BIAS, _HALF_ONE_EXPONENT, _HALF_INFINITY, _HALF_NAN = 112 << 10, 1 << 10, 0x7C00, 0x7E00


@scalar
def _decode_float16(stored: Any) -> float:
    magnitude = int32(stored & 0x7FFF)
    tiny, special = magnitude < _HALF_ONE_EXPONENT, magnitude >= _HALF_INFINITY
    extra = int32(_HALF_ONE_EXPONENT if tiny else _HALF_BIAS if special else 0)
    value = bitcast(int32(int32(magnitude + extra + _HALF_BIAS) << 13), float32)
    value = value - _HALF_TINY if tiny else value
    return -value if stored & 0x8000 else value


@scalar
def _encode_float16(value: float, noise: Any, stochastic: bool) -> Any:
    sign, size = _split(value)[0], abs(float32(value))
    tiny = size < _HALF_TINY
    rounded = _round_off(_split(size + _HALF_TINY if tiny else size)[1], 13, noise, stochastic)
    bits = int32(rounded - int32(_HALF_BIAS + (_HALF_ONE_EXPONENT if tiny else 0)))
    return uint16(sign | (min(bits, int32(_HALF_INFINITY)) if size == size else int32(_HALF_NAN)))


# 8-bit state. While a tile is worked on, its values are bfloat16s with three bits of fraction.
# Such a magnitude, read as an integer, is a `level`: 8 levels to each doubling. A stored code is
# the level less the tile's `base`, which puts the tile's largest value at the top code.
TILE = 16


@scalar
def _encode_coarse(value: float, noise: Any, stochastic: bool) -> Any:
    sign, magnitude = _split(value)
    return uint16(sign | int32(_round_off(magnitude, 20, noise, stochastic) << 4))


@scalar
def base_for(largest: Any, signed: bool) -> Any:
    """From the largest magnitude in a tile. Signed codes span 2¹⁶, and unsigned ones 2³²."""
    return uint16(max(int32(int32(largest >> 4) - (127 if signed else 255)), int32(0)))


@scalar
def pack(coarse: Any, base: Any, signed: bool) -> Any:
    level = np.int16((coarse & 0x7FFF) >> 4)
    code = np.int16(level - np.int16(base))
    if signed:
        return np.uint8(max(code, np.int16(0)) | np.int16(coarse >> 8 & 0x80))
    # Rules divide by these, so what is too small to hold rounds up, never down to zero.
    return np.uint8(max(code, min(level, np.int16(1))))


@scalar
def unpack(code: Any, base: Any, signed: bool) -> Any:
    size = uint16(code & 0x7F if signed else code)
    sign = uint16(uint16(code & 0x80) << 8 if signed else 0)
    return uint16(sign | (uint16(uint16(size + base) << 4) if size else uint16(0)))


@dataclass(frozen=True, slots=True)
class Codes:
    """An 8-bit slot that runs through the parameter's `axes` in that order, and not in C order."""

    array: Any
    axes: tuple[int, ...]


def in_order(codes: Any, axes: Sequence[int] | None) -> Any:
    return codes if axes is None else Codes(codes, tuple(axes))


def axes_in_memory(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...] | None:
    """The best order for a parameter's codes, or None for C's. `Rows` need axis 0 first."""
    axes = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
    inner = sorted(axes, key=lambda axis: -abs(strides[axis]))
    return None if inner == axes else (*(a for a in range(len(shape)) if a not in axes), *inner)


def packed_bytes(length: int) -> int:
    """An 8-bit slot holds the codes of whole tiles, then a uint16 base for each."""
    return (length + TILE - 1) // TILE * (TILE + 2)


FLOAT32 = _native("float32", np.float32, np.uint32)
FLOAT64 = _native("float64", np.float64, np.uint64)
BFLOAT16 = Format("bfloat16", uint16, _decode_bfloat16, _encode_bfloat16)
FLOAT16 = Format("float16", uint16, _decode_float16, _encode_float16)
INT8 = Format("int8", uint16, _decode_bfloat16, _encode_coarse)

# By the numbers in _views.pxd.
FORMATS = (None, FLOAT32, FLOAT64, BFLOAT16, FLOAT16, INT8)
