"""State dicts that pass both ways between these optimizers and torch's."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from fastopt.optim.clip import Clip
from fastopt.rules.definition import AVERAGE, CARRIED
from fastopt.torch.state import Layout, check, conform, exported

EXTRAS = {"clip_norm": None, "ema": None, "state_dtype": None, "stochastic_rounding": True}
BUFFERS = "averaged_buffers"


def _paired(group: Any, saved: Any) -> Iterator[tuple[Any, Any]]:
    """Each parameter with its key in a state dict."""
    return zip(group["params"], saved["params"], strict=True)


def save(optimizer: Any, compact: bool) -> dict[str, Any]:
    def translate(_: Any, saved: dict[str, Any]) -> None:
        for group, entry in zip(optimizer.param_groups, saved["param_groups"], strict=True):
            variant = optimizer._configure(group)[0]
            for param, key in _paired(group, entry):
                if state := saved["state"].pop(key, None):
                    state = exported(param, state, optimizer._layout(variant, param), compact)
                    saved["state"][key] = optimizer._as_torch_saves(state, group)
            if entry.get("clip_norm") is not None:
                entry["skipped"] = optimizer.skipped
        if optimizer._buffers.averages:
            saved[BUFFERS] = optimizer._buffers.state_dict()

    with optimizer.register_state_dict_post_hook(translate, prepend=True):
        return torch.optim.Optimizer.state_dict(optimizer)


def _check_complete(state: Mapping[str, Any], layout: Layout, derived: tuple[str, ...]) -> None:
    if any(isinstance(value, dict) for value in state.values()):
        raise ValueError("8-bit state cannot be loaded with flatten_optimizer_state_dict=True")
    names = [e.name for e in layout.entries if not e.slot.needed_for and e.name != AVERAGE]
    for name in (*names, *(() if CARRIED in state else layout.carried)):
        if name not in derived and name not in state and f"{name}_int8" not in state:
            raise ValueError(f"the saved state has no {name!r}: another rule wrote it")


def load(optimizer: Any, state_dict: dict[str, Any]) -> None:
    """Torch's own loading would cast state to the parameter's dtype.

    Everything is checked first. The old state is dropped before the new is copied, to spare memory.
    """
    states, buffers = [], {}
    clips: list[Clip] = []

    def take_state(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
        both = optimizer.param_groups, saved["param_groups"]
        if len({tuple(len(group["params"]) for group in groups) for groups in both}) > 1:
            return saved  # torch raises
        groups = []
        for own, other in zip(*both, strict=True):
            asked = {k: own[k] for k in EXTRAS if other.get(k) is None and k in own}
            groups.append(
                group := {k: own[k] for k in optimizer.defaults if k in own} | other | asked
            )
            limit, skipped = group.get("clip_norm"), int(group.pop("skipped", 0))
            clips[:] = [] if limit is None else [Clip(limit, skipped)]
            variant = optimizer._configure(group)[0]
            for param, key in _paired(own, other):
                if state := dict(saved["state"].get(key, {})):
                    layout = optimizer._layout(variant, param)
                    _check_complete(state, layout, optimizer.derived_state)
                    check(param, state, layout)
                    states.append((param, state, layout))
        buffers.update(saved.get(BUFFERS, {}))
        return saved | {"state": {}, "param_groups": groups}

    def put_state(_: Any) -> None:
        for param, state, layout in states:
            conform(param, state, layout, fresh=True)
            optimizer.state[param] = state
        optimizer._clips = tuple(clips)
        optimizer._buffers.load_state_dict(buffers)

    with (
        optimizer.register_load_state_dict_pre_hook(take_state),
        optimizer.register_load_state_dict_post_hook(put_state, prepend=True),
    ):
        torch.optim.Optimizer.load_state_dict(optimizer, state_dict)
