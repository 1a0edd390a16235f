"""The CPU kernel: one vectorised pass over a block. _update.pyx cuts the blocks."""

from typing import Any

from fastopt.kernels.compiler import compile_kernel
from fastopt.kernels.memory import pointer, read_tuple
from fastopt.kernels.recipe import FIRST_SLOT, make_advance, make_prepare
from fastopt.rule import Rule
from fastopt.scalar import scalar


def compile_update(rule: Rule, slots: tuple[str, ...], dtype: Any) -> int:
    """The address of a kernel that takes _update.pyx's `Call`."""
    call_like = (0,) * (3 + FIRST_SLOT + len(slots))

    @scalar
    def read(addresses: Any, operand: int, i: int) -> float:
        return pointer(addresses[operand], dtype)[i]

    @scalar
    def write(addresses: Any, operand: int, i: int, value: float) -> None:
        pointer(addresses[operand], dtype)[i] = value

    prepare = make_prepare(rule, dtype)
    advance = make_advance(rule, slots, dtype, read, write)

    def update(words: Any) -> None:
        call = read_tuple(words, call_like)
        length, step, settings = call[:3]
        c = prepare(settings, step)
        for i in range(length):
            advance(call[3:], i, c)

    functions = rule.coefficients, rule.apply
    name = "_".join((*(f.__name__ for f in functions), *slots, dtype.__name__))
    # The cache watches this package's source only, and a user's rule may call anything.
    ours = all(f.__module__.startswith("fastopt.") for f in functions)
    layout = "".join("1" if slot.name in slots else "0" for slot in rule.slots)
    return compile_kernel(update, f"{name}_{layout}", store=ours)
