"""One parameter's state as torch lays it out: a dict of tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fastopt.kernels.update.formats import axes_in_memory, in_order, packed_bytes
from fastopt.kernels.update.variant import FIRST_SLOT, Variant, slot_of
from fastopt.optim.transfer import copy
from fastopt.rules.definition import AVERAGE, CARRIED
from fastopt.rules.parts import Slot
from fastopt.support.ranges import NON_NEGATIVE
from fastopt.torch.shards import is_sharded, local

PACKED = "_int8"  # codes must not lie under a key that torch would read as values
AXES = "int8_axes"  # the order of the codes, unless it is C's
MOVED_AT = "ema_moved_at"  # each row's last step, while gradients are sparse
MOVING = "moving_rows"  # those that have momentum, while gradients are sparse


class Entry(NamedTuple):
    name: str  # torch's
    slot: Slot
    format: str  # as for a float32 parameter

    @property
    def key(self) -> str:
        return self.name + PACKED * (self.format == "int8")


class Layout(NamedTuple):
    """What a parameter's state holds, beside its step."""

    entries: list[Entry]
    carried: tuple[str, ...]
    in_c_order: bool


def layout_for(form: Variant, names: Mapping[str, str]) -> Layout:
    formats = next(iter(form.specs.values())).formats[FIRST_SLOT:]
    entries = [
        Entry(names.get(name, name), slot_of(form.rule, name), format_.name)
        for name, format_ in zip(form.operands, formats, strict=True)
        if name in form.slots
    ]
    return Layout(entries, form.rule.carried, form.in_c_order)


def real(tensor: Any) -> Any:
    """A complex tensor is stepped as pairs of real numbers, and its state is kept so."""
    return torch.view_as_real(tensor.detach().resolve_conj()) if tensor.is_complex() else tensor


def values_of(param: Any, state: Mapping[str, Any], name: str, nonnegative: bool = False) -> Any:
    """Or None. bfloat16 holds 8-bit state exactly, and packing it again gives the same codes."""
    if (codes := state.get(name + PACKED)) is None:
        return None if state.get(name) is None else real(state[name])
    values = torch.zeros_like(real(param), dtype=torch.bfloat16)
    codes = in_order(codes.to(local(values).device), state.get(AXES))
    copy([local(values)], [codes], True, "int8", nonnegative)
    return values


def check(param: Any, state: Mapping[str, Any], layout: Layout) -> None:
    """Refuse what `conform` could not mend."""
    step, shard = state.get("step", 0), local(real(param))
    if not torch.is_tensor(step) or step.device.type == "cpu":  # a GPU is not waited for
        NON_NEGATIVE.check("the state's step", step)
    for entry in layout.entries:
        values, codes = state.get(entry.name), state.get(entry.name + PACKED)
        if codes is not None:
            fits = (codes.dtype, codes.shape) == (torch.uint8, (packed_bytes(shard.numel()),))
            if not fits or sorted(state.get(AXES, axes := list(range(shard.ndim)))) != axes:
                raise ValueError(
                    f"the 8-bit state {entry.name!r} is not that of a parameter of shape "
                    f"{tuple(param.shape)}"
                )
        elif values is not None:
            wanted = entry.slot.shape_for(tuple(real(param).shape))
            if (*values.shape, *(2,) * values.is_complex()) != wanted:
                raise ValueError(
                    f"the state {entry.name!r} has shape {tuple(values.shape)}, "
                    f"but its parameter has shape {tuple(param.shape)}"
                )


def conform(param: Any, state: dict[str, Any], layout: Layout, fresh: bool = False) -> None:
    """Give `state` every entry, in its format and beside `param`. With `fresh`, as copies.

    Torch's checkpoints, ZeRO and `module.to()` all leave state in other dtypes or places.
    """
    check(param, state, layout)
    param = real(param)
    shard = local(param)
    step = state.get("step", float(any(value is not None for value in state.values())))
    if fresh or not (
        torch.is_tensor(step) and (step.dtype, step.device) == (torch.int64, shard.device)
    ):
        state["step"] = torch.tensor(int(step), device=shard.device)
    if layout.carried:
        given = state.get(CARRIED, [float(state.pop(name, 0)) for name in layout.carried])
        state[CARRIED] = torch.asarray(
            given, dtype=torch.float64, device=shard.device, copy=fresh or None
        )
    if MOVED_AT in state:
        state[MOVED_AT] = state[MOVED_AT].to(shard.device, torch.int64, copy=fresh).contiguous()
    if not any(key.endswith(PACKED) for key in state):
        state.pop(AXES, None)
        coded = any(entry.format == "int8" for entry in layout.entries)
        if coded and (axes := axes_in_memory(shard.shape, shard.stride())):
            state[AXES] = axes
    for entry in layout.entries:
        if entry.format == "int8" and entry.key in state:
            state[entry.key] = state[entry.key].to(shard.device, copy=fresh)
            continue
        values = values_of(param, _densified(state, entry.name), entry.name, entry.slot.nonnegative)
        if values is None and entry is layout.entries[0] and entry.name == "momentum_buffer":
            state["step"].zero_()  # torch's SGD starts a new buffer as on a first step
        if values is None and entry.name in (AVERAGE, "ax"):
            values = param.detach().clone()  # averaging that starts late starts from here
        if entry.format == "int8":
            stored = _codes(shard, values, entry, state.get(AXES))
        else:
            stored = _stored(param, values, entry, layout, fresh)
        state.pop(entry.name, None)
        state.pop(entry.name + PACKED, None)
        state[entry.key] = stored


def _densified(state: dict[str, Any], name: str) -> dict[str, Any]:
    if state.get(name) is not None and state[name].is_sparse:  # as the momentum of torch's SGD
        state[name] = state[name].to_dense()
    return state


def _codes(shard: Any, values: Any, entry: Entry, axes: Any) -> Any:
    codes = torch.zeros(packed_bytes(shard.numel()), dtype=torch.uint8, device=shard.device)
    if values is not None:
        source = local(values).to(shard.device, torch.float32, copy=True)
        copy([source], [in_order(codes, axes)], False, "int8", entry.slot.nonnegative)
    return codes


def _stored(param: Any, values: Any, entry: Entry, layout: Layout, fresh: bool) -> Any:
    full = torch.promote_types(param.dtype, torch.float32)
    dtype = torch.bfloat16 if entry.format == "bfloat16" else full
    if layout.in_c_order:  # such a parameter is never split over processes
        param, values = local(param), local(values)
    fits = values is not None and (values.dtype, values.device, is_sharded(values)) == (
        dtype,
        param.device,
        is_sharded(param),
    )
    if fits and not fresh and (values.is_contiguous() or not layout.in_c_order):
        return values
    if layout.in_c_order:
        stored = param.new_zeros(entry.slot.shape_for(tuple(param.shape)), dtype=dtype)
    else:
        stored = torch.zeros_like(param, dtype=dtype)
    return stored if values is None else stored.copy_(values.detach())


def exported(param: Any, state: Mapping[str, Any], layout: Layout, compact: bool) -> dict[str, Any]:
    """What torch's own optimizer would hold, as far as precision allows."""
    result: dict[str, Any] = {}
    unsigned = {entry.name for entry in layout.entries if entry.slot.nonnegative}
    names = {entry.name for entry in layout.entries}
    for key, value in state.items():
        if key.endswith(PACKED) and not compact:
            key = key.removesuffix(PACKED)
            value = values_of(param, state, key, key in unsigned)
        if key in names and param.is_complex() and not value.is_complex():
            value = torch.view_as_complex(value.float() if value.itemsize == 2 else value)
        if key == "step":
            count = int(value)
            value = torch.tensor(count, dtype=torch.float32 if count < 2**24 else torch.float64)
        if key == CARRIED:
            result |= dict(zip(layout.carried, map(torch.clone, value), strict=True))
        elif key != AXES or compact:
            result[key] = value
    return result
