"""The average of the weights: putting it in their place, and bringing it up to date.

A step with `Rows` averages only those rows, and notes their step. Every other row has stood still
since its own, so its average is worked out when it is next needed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastopt.kernels.update.formats import FORMATS
from fastopt.optim.functional import update
from fastopt.optim.state import GroupState
from fastopt.optim.transfer import swapped_in
from fastopt.rules.definition import Rule
from fastopt.rules.parts import Numbers, Slot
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
        """(parameter, its average), for those that have taken a step.

        The average is None where it is the rule's own, which `_take_own_averages` then puts in.
        """
        raise NotImplementedError

    def _take_own_averages(self) -> None:
        raise NotImplementedError

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the average in the parameters for a block, then restore them bit for bit.

        It is that of `ema`, or else the rule's own.
        """
        if not self.averages:
            raise ValueError("there is no average: make the optimizer with ema=, such as 0.999")
        with self.lock:
            outer, self._averaging = self._averaging, True
            try:
                with swapped_in(*self._averages_by_device()):
                    if not outer:
                        self._take_own_averages()
                    yield
            finally:
                self._averaging = outer


def take_own_average(
    rule: Rule, settings: Mapping[str, Any], params: list[Any], slots: Mapping[str, Any], **own: Any
) -> None:
    """Change `params` by a rule's `average`, given the settings and slots of the rule itself."""
    shared = list(rule.defaults)[1 : rule.own_settings]
    own |= {name: settings[name] for name in (*shared, "state_dtype") if name in settings}
    state = {slot.name: slots[slot.name] for slot in rule.slots}
    update(rule, params, params, state, step=1, stochastic_rounding=False, **own)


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


def caught_up(
    param: Any, average: Any, moved_at: np.ndarray, step: int, beta: float, store: bool
) -> Any:
    """The average of every row at `step`. With `store` it also replaces the stored one."""
    number, _, shape, _ = layout_of(param)
    by_element = np.empty(shape, FORMATS[layout_of(average)[1]].name)  # type: ignore[union-attr]
    if by_element.size:
        by_element.reshape(len(moved_at), -1)[...] = weight_since(beta, moved_at, step)[:, None]
    slots = {"average": average, "result": device_for(number).put(by_element)}
    update(_CATCH_UP, param, param, slots, step=1, store=store, stochastic_rounding=False)
    return slots["result"]


def current_average(
    state: GroupState, index: int, param: Any, beta: float, store: bool = False
) -> Any:
    """Of one parameter. A dense step needs it stored."""
    average = state.arrays[-1][index]
    if index not in state.moved_at:
        return average
    step = int(state.steps()[index])
    result = caught_up(param, average, state.read_moved_at(index), step, beta, store)
    if store:
        del state.moved_at[index]
    return result


def catch_up_rows(
    state: GroupState, index: int, param: np.ndarray, beta: float, rows: np.ndarray
) -> None:
    """On the CPU, before something other than a step moves these rows."""
    average, moved_at, step = (
        state.arrays[-1][index],
        state.track_rows(index),
        state.counters[index],
    )
    shares = weight_since(beta, moved_at[rows], step)[:, None]
    average[rows] += (shares * (param[rows] - average[rows])).astype(average.dtype)
    moved_at[rows] = step
