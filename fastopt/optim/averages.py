"""The average of the weights: putting it in their place, and bringing it up to date.

A step with `Rows` averages only those rows, and notes their step. Every other row has stood still
since its own, so its average is worked out when it is next needed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastopt.optim.functional import update
from fastopt.optim.state import GroupState
from fastopt.optim.transfer import swapped_in
from fastopt.rules.definition import Numbers, Rule, Slot
from fastopt.runtime._views import layout_of
from fastopt.runtime.devices import device_for
from fastopt.smoothing import towards, weight_since

Pairs = Sequence[tuple[Any, Any]]
INSIDE = "cannot step inside `with optimizer.averaged()`"


class Averaging:
    """For an optimizer that has a `lock`. It must not step while `_averaging`."""

    _averaging = False
    lock: Any

    @property
    def averages(self) -> bool:
        raise NotImplementedError

    def _averages_by_device(self) -> list[Pairs]:
        """(parameter, its average), for those that have taken a step."""
        raise NotImplementedError

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the `ema` average in the parameters for a block, then restore them bit for bit."""
        if not self.averages:
            raise ValueError("there is no average: make the optimizer with ema=, such as 0.999")
        with self.lock:
            outer, self._averaging = self._averaging, True
            try:
                with swapped_in(*self._averages_by_device()):
                    yield
            finally:
                self._averaging = outer


def catch_up_coefficients(step: int, lr: float = 0.0, store: bool = False) -> Numbers:
    return (store,)


def catch_up_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """The second slot brings the weight of the missed steps, and takes the result."""
    average, share = state
    current = towards(average, p, share)
    return p, (current if c[0] else average, current)


_CATCH_UP = Rule(
    "catch_up",
    catch_up_coefficients,
    catch_up_apply,
    (Slot("average"), Slot("result")),
    keeps_denormals=True,
)


def current_average(
    state: GroupState, index: int, param: Any, beta: float, store: bool = False
) -> Any:
    """Of one parameter. With `store` it replaces the stored one, as a dense step expects."""
    average = state.arrays[-1][index]
    if index not in state.moved_at:
        return average
    shares = weight_since(beta, state.read_moved_at(index), int(state.steps()[index]))
    number, _, shape, _ = layout_of(param)
    by_element = np.empty(shape, average.dtype)
    by_element.T[...] = shares
    slots = {"average": average, "result": device_for(number).put(by_element)}
    update(_CATCH_UP, param, param, slots, step=1, store=store, stochastic_rounding=False)
    if store:
        del state.moved_at[index]
    return slots["result"]
