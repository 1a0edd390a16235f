"""Copies between parameters and state.

A copy is a rule with no arithmetic, so it serves every device, layout and format as it is.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from fastopt.optim.functional import configure_given, update
from fastopt.optim.state import GroupState
from fastopt.rules.definition import Rule
from fastopt.rules.parts import Numbers, Slot


def copy_coefficients(step: int, lr: float = 0.0, from_slot: bool = False) -> Numbers:
    return (from_slot,)


def copy_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    value = state[0] if c[0] else p
    return value, (value,)


_RULES = [
    Rule("copy", copy_coefficients, copy_apply, (Slot("x", sign),), keeps_denormals=True)
    for sign in (False, True)
]


def copy(
    arrays: list[Any],
    slots: list[Any],
    from_slot: bool,
    state_dtype: str | None = None,
    nonnegative: bool = False,
) -> None:
    """Fill `slots` from `arrays`, or the other way round."""
    options = {"from_slot": from_slot, "state_dtype": state_dtype, "stochastic_rounding": False}
    update(_RULES[nonnegative], arrays, arrays, {"x": slots}, step=1, **options)  # type: ignore[arg-type]


@contextmanager
def swapped_in(*by_device: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    """For each (parameter, replacement or None), restore the parameter when the block ends."""
    variant = configure_given(_RULES[0], {})[0]
    with ExitStack() as restore:
        for pairs in by_device:
            params = [param for param, _ in pairs]
            (originals,) = GroupState(params, variant, scratch=True).arrays
            copy(params, originals, from_slot=False)
            restore.callback(copy, params, originals, from_slot=True)
            given = [pair for pair in pairs if pair[1] is not None]
            copy([pair[0] for pair in given], [pair[1] for pair in given], from_slot=True)
        yield
