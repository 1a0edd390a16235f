"""`update`: the bare kernel, for a framework that owns its state."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from fastopt.kernels.update._worklist import Worklist
from fastopt.kernels.update.launchers import launcher_for
from fastopt.kernels.update.variant import Variant, variant_for
from fastopt.optim.clip import LIMITS, Clip
from fastopt.optim.state import GroupState, check_params
from fastopt.optim.structure import Structure, is_container
from fastopt.rules.definition import Rule
from fastopt.runtime.devices import HOST
from fastopt.support.ranges import NON_NEGATIVE, whole


def configure(rule: Rule, settings: Mapping[str, Any]) -> tuple[Variant, np.ndarray]:
    """The kernels that resolved settings call for, and the settings as they read them."""
    return variant_for(rule, settings), np.array(rule.numbers(settings), np.float64)


@lru_cache(maxsize=64)
def _remembered(rule: Rule, given: tuple[tuple[str, Any], ...]) -> tuple[Variant, np.ndarray]:
    return configure(rule, rule.resolve(dict(given)))


# Only these can be remembered: a tensor or a list may change in place between calls.
_IMMUTABLE = frozenset({float, int, bool, str, type(None)})


def _is_immutable_tuple(value: Any) -> bool:
    return type(value) is tuple and _IMMUTABLE.issuperset(map(type, value))


def configure_given(rule: Rule, settings: Mapping[str, Any]) -> tuple[Variant, np.ndarray]:
    """`configure` for a caller's settings. The array may be shared: copy it to change it."""
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a Rule, such as fastopt.rules.adam, got {rule!r}")
    others = [value for value in settings.values() if type(value) not in _IMMUTABLE]
    if all(map(_is_immutable_tuple, others)):
        return _remembered(rule, tuple(settings.items()))
    return configure(rule, rule.resolve(settings))


def run(worklist: Worklist, clip: Clip | None = None, stream: Any = None) -> None:
    """Check a worklist, measure its gradients if they are to be clipped, and update."""
    if not worklist:
        return
    if stream is not None and worklist.device == HOST:
        raise ValueError("stream was given, but the parameters are on the CPU")
    launcher = launcher_for(worklist.device)
    if clip is not None:
        clip.attach(worklist)
        launcher.find_norm(worklist, stream)
    launcher.run(worklist, stream)


def init_state(rule: Rule, params: Any, **settings: Any) -> dict[str, Any]:
    """Zeroed state for `update` with these settings, on the parameters' device.

    Args:
        rule: One of `fastopt.rules`, or your own.
        params: An array, or lists and dicts of arrays.
        **settings: Those that `update` will be given.
    """
    variant, _ = configure_given(rule, settings)
    structure = Structure(params)
    check_params([(structure, structure.leaves)])
    arrays = GroupState(structure.leaves, variant).plain_arrays
    return dict(zip(variant.slots, map(structure.unflatten, arrays), strict=True))


def update(
    rule: Rule,
    params: Any,
    grads: Any,
    state: Mapping[str, Any],
    *,
    step: Any,
    lr: float | None = None,
    clip_norm: float | Clip | None = None,
    stream: Any = None,
    **settings: Any,
) -> None:
    """Take one step of a rule, changing `params` and `state` in place.

    Args:
        rule: One of `fastopt.rules`, or your own.
        params: An array, or lists and dicts of arrays.
        grads: Structured like `params`.
        state: For each slot that the settings need, arrays structured like `params`. They are zero
            before the first step.
        step: Counts from 1: one number, or one for each parameter.
        lr: The learning rate. By default, the rule's.
        clip_norm: The greatest joint norm of the gradients. Give a `Clip` to read the norm or the
            skipped steps.
        stream: On CUDA, the stream to use in place of the owner's current one.
        **settings: Those of the rule's optimizer class.

    Examples:
        >>> import numpy as np, fastopt as fo
        >>> p, m, v = np.ones(2), np.zeros(2), np.zeros(2)
        >>> fo.update(fo.rules.adam, p, np.array([3.0, -3.0]), {"m": m, "v": v}, step=1, lr=0.1)
        >>> p.round(6)
        array([0.9, 1.1])
    """
    variant, values = configure_given(rule, settings)
    if lr is not None:
        values = values.copy()
        values[0] = NON_NEGATIVE.check("lr", lr)
    slots = variant.slots
    if not hasattr(state, "keys") or state.keys() != set(slots):
        given = list(state) if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(
            f"with these settings, {rule.name} needs a dict of the state {list(slots)}, got {given}"
        )

    structure = Structure(params)
    if type(step) is not int and is_container(step):
        steps = tuple(whole("step", number, 1) for number in structure.flatten(step, "steps"))
    else:
        steps = (whole("step", step, 1),) * len(structure.leaves)
    states = [structure.flatten(state[slot], "state arrays") for slot in slots]
    grads = structure.flatten(grads, "gradients")
    worklist = Worklist()
    worklist.add(variant, values, structure, structure.leaves, grads, states, steps)
    if clip_norm is None:
        run(worklist, None, stream)
    elif worklist:
        if not isinstance(clip_norm, Clip):
            clip_norm = _kept_clip(worklist.first_address, LIMITS.check("clip_norm", clip_norm))
        run(worklist, clip_norm, stream)
        clip_norm.check_progress(worklist)


@lru_cache(maxsize=1024)
def _kept_clip(first_address: int, max_norm: float) -> Clip:
    """One for each set of parameters, so that skipped steps are counted from call to call."""
    return Clip(max_norm)
