"""Wraps a rule in what all rules share: sign, clipping, decay, averaging and rounding.

The CPU and the CUDA kernels both compile the result. A device supplies `access(format)`, which
gives `read(tile, operand, i)` and `write(tile, operand, i, bits)` on stored bits.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastopt.kernels.update._update import CONTROL
from fastopt.kernels.update.formats import Format, scramble
from fastopt.kernels.update.variant import FIRST_SLOT, GRAD, PARAM, Spec, slot_of
from fastopt.rules.definition import AVERAGE
from fastopt.rules.parts import Numbers, Tensor
from fastopt.runtime.intrinsics import bitcast, cast_each, pointer, read_tuple
from fastopt.smoothing import total_weight, towards, weight_since
from fastopt.support.scalar import scalar

NORM, MAX_NORM = CONTROL["norm"], CONTROL["max_norm"]

Access = Callable[[Format], tuple[Callable[..., Any], Callable[..., None]]]
_COMMON_SETTINGS, _COMMON = 5, 7  # how many settings, and coefficients, all rules share
_GOLDEN = 0x9E3779B1
_PRECISION = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def count_coefficients(spec: Spec) -> int:
    return _COMMON + len(spec.rule.usual_coefficients(1))


def _make_own(spec: Spec) -> Callable[[Numbers, int, int], Numbers]:
    """(settings, step, address of the row's numbers) → all that the rule's coefficients give."""
    rule, precision = spec.rule, _PRECISION[spec.formats[PARAM].name]
    coefficients, own = rule.for_kernels[0], rule.own_settings
    read_carried, read_means = _reader(len(rule.carried)), _reader(len(rule.means))

    @scalar
    def plain(settings: Numbers, step: int, numbers: int) -> Numbers:
        return coefficients(step, *settings[:own])

    @scalar
    def seeing(settings: Numbers, step: int, numbers: int) -> Numbers:
        carried, means = read_carried(pointer(numbers, np.int64)[0]), read_means(numbers + 8)
        decay = settings[own] if settings[own + 1] else 0.0
        return coefficients(step, Tensor(carried, means, precision, decay), *settings[:own])

    return seeing if rule.sees_tensor else plain


def _reader(count: int) -> Callable[[int], Numbers]:
    like = (0,) * count
    if not count:
        return scalar(lambda address: ())
    return scalar(lambda address: read_tuple(pointer(address, np.float64), like))


def make_carry(spec: Spec) -> Callable[[int, int, int], None]:
    """(settings, step, the row's numbers), by address. It overwrites the carried numbers."""
    count, own_coefficients = len(spec.rule.carried), _make_own(spec)
    settings_like = (0,) * (spec.rule.own_settings + _COMMON_SETTINGS)
    first = count_coefficients(spec) - _COMMON

    @scalar
    def carry(settings_address: int, step: int, numbers: int) -> None:
        settings = read_tuple(pointer(settings_address, np.float64), settings_like)
        found = cast_each(own_coefficients(settings, step, numbers)[first:], np.float64)
        for at in range(count):
            pointer(pointer(numbers, np.int64)[0], np.float64)[at] = found[at]

    return carry if count else scalar(lambda settings_address, step, numbers: None)


def make_prepare(spec: Spec) -> Callable[[int, int, int, int], Numbers]:
    """(settings, step, the control block or 0, the row's numbers), by address → coefficients."""
    own_coefficients, own, real = _make_own(spec), spec.rule.own_settings, spec.real
    settings_like = (0,) * (own + _COMMON_SETTINGS)
    averaged, count = AVERAGE in spec.slots, count_coefficients(spec)
    shrinks = not spec.rule.decays_itself

    @scalar
    def prepare(settings_address: int, step: int, control_address: int, numbers: int) -> Numbers:
        settings = read_tuple(pointer(settings_address, np.float64), settings_like)
        weight_decay, decoupled, maximize, stochastic, ema = settings[own:]
        g_scale, g_rescale = -1.0 if maximize else 1.0, 1.0
        if control_address:
            control = pointer(control_address, np.float64)
            limit, norm = control[MAX_NORM], control[NORM] + 1e-6  # as torch's clip_grad_norm_ adds
            if limit < 1e-30 * norm:  # as one factor, the ratio could be too small to represent
                g_rescale = math.sqrt(limit) / math.sqrt(norm)
            g_scale *= g_rescale if g_rescale < 1 else min(limit / norm, 1.0)
        penalty = 0.0 if decoupled else weight_decay
        shrink = settings[0] * weight_decay if decoupled and shrinks else 0.0
        # With this weight the stored average is already corrected for its bias.
        newest = (1.0 - ema) / total_weight(ema, step) if averaged else 0.0
        # Evenly spread over the steps, within half the gap between float32s near 1.
        dither = np.int32(np.uint32(step * _GOLDEN)) * 2.0**-55
        common = g_scale, g_rescale, penalty, shrink, newest, dither, stochastic
        return cast_each((common + own_coefficients(settings, step, numbers))[:count], real)

    return prepare


def make_loop(spec: Spec, access: Access) -> Callable[[Any, int, Any, Numbers], None]:
    """(tile, count, key, coefficients): `advance` over elements, for a vectorising compiler."""
    advance, real = make_advance(spec, access), spec.real

    @scalar
    def loop(tile: Any, count: int, key: Any, c: Numbers) -> None:
        g_scale, g_rescale, penalty, shrink, newest, dither, stochastic = c[:_COMMON]
        if stochastic and g_rescale == 1 and not penalty:  # usual, and its conditions compile away
            usual = (g_scale, real(1), real(0), shrink, newest, dither, real(1)) + c[_COMMON:]  # noqa: RUF005
            for i in range(count):
                advance(tile, i, key, usual)
        else:
            for i in range(count):
                advance(tile, i, key, c)

    return loop


@scalar
def noise_key(salt: int, step: int) -> Any:
    """Rounding noise depends on the tensor, its step and the element, and on nothing else."""
    return scramble(np.uint32(scramble(np.uint32(step & 0xFFFFFFFF)) + scramble(np.uint32(salt))))


def make_advance(spec: Spec, access: Access) -> Callable[[Any, int, Any, Numbers], None]:
    """(tile, i, key + the index of the tile's first element, coefficients): updates element i.

    In a phase, it only writes that element's terms.
    """
    rule, real = spec.rule, spec.real
    apply = rule.for_kernels[1 if spec.phase is None else 2 + spec.phase]

    @cache
    def operand(at: int) -> tuple[Callable[..., float], Callable[..., None]]:
        return _operand(at, spec.formats[at], real, access)

    def slot(name: str) -> tuple[Callable[..., float], Callable[..., None]]:
        if name not in spec.slots:
            return _absent(real)
        read, write = operand(FIRST_SLOT + spec.slots.index(name))
        return read, write if slot_of(rule, name).per == "element" else _absent(real)[1]

    (read_p, write_p), (read_g, write_g) = operand(PARAM), operand(GRAD)
    read_state, write_state = _state([slot(each.name) for each in spec.rule.slots])
    read_average, write_average = slot(AVERAGE)
    binade = _power_of_two_below if real is np.float32 else _zero
    _, write_terms = _state([operand(at) for at in range(spec.first_term, len(spec.formats))])
    subtracts = rule.subtracts  # a step that is taken from zero keeps its low bits

    @scalar
    def read(tile: Any, i: int, c: Numbers) -> tuple[float, float]:
        g_scale, g_rescale, penalty = c[:3]
        p, g = read_p(tile, i), g_rescale * (g_scale * read_g(tile, i))
        return p, g + penalty * p if penalty else g  # p may be infinite, and 0·∞ is NaN

    @scalar
    def find_terms(tile: Any, i: int, key: Any, c: Numbers) -> None:
        p, g = read(tile, i, c)
        write_terms(tile, i, apply(p, g, read_state(tile, i), c[_COMMON:]), np.uint32(0))

    @scalar
    def find_change(tile: Any, i: int, key: Any, c: Numbers) -> None:
        (p, g), shrink, noise = read(tile, i, c), c[3], _noise(key, i)
        decay = shrink * p if shrink else real(0)
        start = real(0) if subtracts else p - decay
        updated, state = apply(start, g, read_state(tile, i), c[_COMMON:])
        write_g(tile, i, (updated - start) - decay, noise, False)
        write_state(tile, i, state, noise)

    @scalar
    def advance(tile: Any, i: int, key: Any, c: Numbers) -> None:
        (p, g), noise = read(tile, i, c), _noise(key, i)
        shrink, newest, dither, stochastic = c[3:_COMMON]
        p = (real(1) - shrink) * p if stochastic or shrink else p  # a copy keeps a NaN's bits
        updated, state = apply(p, g, read_state(tile, i), c[_COMMON:])
        write_p(tile, i, updated, noise, stochastic != 0)
        write_state(tile, i, state, noise)
        average = read_average(tile, i)
        # Rounded to nearest, a slow average would stop short. The dither rounds it stochastically.
        moved = average + (newest * (real(updated) - average) + dither * binade(average))
        write_average(tile, i, average if average == updated else moved, noise, False)

    return find_terms if spec.phase is not None else find_change if spec.gives_change else advance


@scalar
def _noise(key: Any, i: int) -> Any:
    """The key is random at each step, which keeps rounding unbiased.

    This little mixing has only to keep neighbours from rounding in step.
    """
    noise = np.uint32(np.uint32(key + np.uint32(i)) * np.uint32(_GOLDEN))
    return np.uint32(noise ^ (noise >> np.uint32(15)))


def make_missed(spec: Spec) -> Callable[[int, int, int], float]:
    """(address of the settings, a row's last step, this step) → the weight of the steps between."""
    ema, real = spec.rule.own_settings + _COMMON_SETTINGS - 1, spec.real

    @scalar
    def missed(settings: int, moved_at: int, step: int) -> float:
        return real(weight_since(pointer(settings, np.float64)[ema], moved_at, step - 1))

    return missed


def make_catch_up(spec: Spec, access: Access) -> Callable[[Any, int, float], None]:
    """(tile, i, what `missed` gave): averages element i over the steps at which it stood still."""
    at = FIRST_SLOT + spec.slots.index(AVERAGE)
    read_p, _ = _operand(PARAM, spec.formats[PARAM], spec.real, access)
    read, write = _operand(at, spec.formats[at], spec.real, access)

    @scalar
    def catch_up(tile: Any, i: int, share: float) -> None:
        write(tile, i, towards(read(tile, i), read_p(tile, i), share), np.uint32(0), False)

    return catch_up


@scalar
def _power_of_two_below(value: float) -> float:
    return bitcast(np.int32(bitcast(np.float32(value), np.int32) & 0x7F800000), np.float32)


@scalar
def _zero(value: float) -> float:
    return 0.0


def _operand(at: int, format_: Format, real: Any, access: Access) -> tuple[Any, Any]:
    (load, store), decode, encode = access(format_), format_.decode, format_.encode
    mixer = np.uint32(pow(_GOLDEN, at + 2, 2**32))  # so that operands do not round in step

    @scalar
    def read(tile: Any, i: int) -> float:
        return real(decode(load(tile, at, i)))

    @scalar
    def write(tile: Any, i: int, value: float, noise: Any, stochastic: bool) -> None:
        store(tile, at, i, encode(value, np.uint32(noise * mixer), stochastic))

    return read, write


@cache
def _absent(real: Any) -> tuple[Any, Any]:
    @scalar
    def read(tile: Any, i: int) -> float:
        return real(0)

    @scalar
    def write(tile: Any, i: int, value: float, noise: Any, stochastic: bool) -> None:
        pass

    return read, write


@scalar
def _read_nothing(tile: Any, i: int) -> Numbers:
    return ()


@scalar
def _write_nothing(tile: Any, i: int, state: Numbers, noise: Any) -> None:
    pass


def _state(slots: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Functions that move the whole state tuple, unrolled by recursion."""
    if not slots:
        return _read_nothing, _write_nothing
    (read_earlier, write_earlier), (read_last, write_last) = _state(slots[:-1]), slots[-1]
    last = len(slots) - 1

    @scalar
    def read(tile: Any, i: int) -> Numbers:
        return read_earlier(tile, i) + (read_last(tile, i),)  # noqa: RUF005 (Numba cannot unpack)

    @scalar
    def write(tile: Any, i: int, state: Numbers, noise: Any) -> None:
        write_earlier(tile, i, state, noise)
        write_last(tile, i, state[last], noise, True)  # to nearest, slow averages would freeze

    return read, write
