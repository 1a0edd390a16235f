"""One parameter's state as torch lays it out: a dict of tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fastopt.kernels.update.formats import packed_bytes
from fastopt.kernels.update.variant import Variant
from fastopt.optim.transfer import copy
from fastopt.rules.definition import AVERAGE
from fastopt.support.ranges import NON_NEGATIVE
from fastopt.torch.shards import is_sharded, local

PACKED = "_int8"  # codes must not lie under a key that torch would read as values


class Entry(NamedTuple):
    name: str  # torch's
    state_dtype: str | None
    nonnegative: bool

    @property
    def key(self) -> str:
        return self.name + PACKED * (self.state_dtype == "int8")


def entries_of(variant: Variant, names: Mapping[str, str]) -> list[Entry]:
    unsigned = {slot.name: slot.nonnegative for slot in variant.rule.slots}
    return [
        Entry(
            names.get(slot, slot),
            None if slot == AVERAGE else variant.state_dtype,
            unsigned.get(slot, False),
        )
        for slot in variant.slots
    ]


def decoded(param: Any, codes: Any, nonnegative: bool) -> Any:
    """bfloat16 holds 8-bit state exactly, and packing it again gives the same codes."""
    values = torch.zeros_like(param, dtype=torch.bfloat16)
    copy([local(values)], [codes], True, "int8", nonnegative)
    return values


def conform(param: Any, state: dict[str, Any], entries: list[Entry], fresh: bool = False) -> None:
    """Give `state` every entry, in its format and beside `param`. With `fresh`, as copies.

    Torch's checkpoints, ZeRO and `module.to()` all leave state in other dtypes or places.
    """
    shard = local(param)
    step = state.get("step", float(any(value is not None for value in state.values())))
    if not torch.is_tensor(step) or step.device.type == "cpu":  # a GPU is not waited for
        NON_NEGATIVE.check("the state's step", step)
    if fresh or not (
        torch.is_tensor(step) and (step.dtype, step.device) == (torch.int64, shard.device)
    ):
        state["step"] = torch.tensor(int(step), device=shard.device)
    for entry in entries:
        values, codes = state.get(entry.name), state.get(entry.name + PACKED)
        if codes is not None:
            codes = codes.to(shard.device, copy=fresh)
            if entry.state_dtype == "int8":
                state[entry.key] = codes
                continue
            values = decoded(param, codes, entry.nonnegative)
        if values is None and entry is entries[0] and entry.name == "momentum_buffer":
            state["step"].zero_()  # torch's SGD starts a new buffer as on a first step
        if values is None and entry.name == AVERAGE:
            values = param.detach().clone()  # averaging that starts late starts from here
        if values is not None and values.shape != param.shape:
            raise ValueError(
                f"the state {entry.name!r} has shape {tuple(values.shape)}, "
                f"but its parameter has shape {tuple(param.shape)}"
            )
        stored = _stored(param, values, entry, fresh)
        state.pop(entry.name, None)
        state.pop(entry.name + PACKED, None)
        state[entry.key] = stored


def _stored(param: Any, values: Any, entry: Entry, fresh: bool) -> Any:
    shard = local(param)
    if entry.state_dtype == "int8":
        codes = torch.zeros(packed_bytes(shard.numel()), dtype=torch.uint8, device=shard.device)
        if values is not None:
            source = local(values).to(shard.device, torch.float32, copy=True)
            copy([source], [codes], False, "int8", entry.nonnegative)
        return codes
    dtype = torch.bfloat16 if entry.state_dtype else torch.promote_types(param.dtype, torch.float32)
    if values is None:
        return torch.zeros_like(param, dtype=dtype)
    if not fresh and (values.dtype, values.device, is_sharded(values)) == (
        dtype,
        param.device,
        is_sharded(param),
    ):
        return values
    return torch.empty_like(param, dtype=dtype).copy_(values.detach())


def exported(param: Any, state: Mapping[str, Any], unsigned: set[str]) -> dict[str, Any]:
    """What torch's own optimizer would hold, as far as precision allows."""
    result = {}
    for key, value in state.items():
        if key.endswith(PACKED):
            name = key.removesuffix(PACKED)
            result[name] = decoded(param, value.to(local(param).device), name in unsigned)
        elif key == "step":
            count = int(value)
            result[key] = torch.tensor(
                count, dtype=torch.float32 if count < 2**24 else torch.float64
            )
        else:
            result[key] = value
    return result
