"""Parameters that are spread over processes: DTensors, and ZeRO's partitions."""

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fastopt.optim.clip import Clip


def is_sharded(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Any:
    """A DTensor has no address of its own. Its shard does, and may be empty."""
    if not is_sharded(tensor):
        return tensor
    with torch.no_grad():
        shard = tensor.to_local()
    return shard.wait() if hasattr(shard, "wait") else shard


def local_state(param: Any, state: dict[str, Any]) -> dict[str, Any]:
    return {key: local(value) for key, value in state.items()} if is_sharded(param) else state


def local_grad(param: Any) -> Any:
    grad = param.grad
    if is_sharded(grad) and grad.placements != param.placements:
        grad = grad.redistribute(placements=param.placements)
    return local(grad).to(param.dtype)  # a parameter's grad_dtype may be wider


def groups_sharing(param: Any) -> tuple[Any, ...]:
    """The process groups whose members each hold a different part of `param`."""
    if not is_sharded(param):
        return ()
    axes = [axis for axis, placement in enumerate(param.placements) if not placement.is_replicate()]
    return tuple(param.device_mesh.get_group(axis) for axis in axes)


def watch_for_zero(optimizer: Any, found: Callable[[Any, Any], None]) -> Any:
    """Calls found(optimizer, process group) before a ZeroRedundancyOptimizer steps it.

    That gives its local optimizer one rank's parameters and no sign that there are others, but a
    global step hook sees it. Returns the hook's handle, or None if there can be no such wrapper.
    """
    module = sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer")
    if not (module and dist.is_initialized()):
        return None
    own = weakref.ref(optimizer)

    def look(stepping: Any, args: Any, kwargs: Any) -> None:
        wraps = isinstance(stepping, module.ZeroRedundancyOptimizer)
        if wraps and (inner := own()) and getattr(stepping, "optim", None) is inner:
            found(inner, stepping.process_group)

    handle = register_optimizer_step_pre_hook(look)
    weakref.finalize(optimizer, handle.remove)
    return handle


def _is_flat_shard(param: Any) -> bool:
    """FSDP1 hands over plain tensors that are shards, with no sign of their process group."""
    return getattr(param, "_fsdp_flattened", False) or hasattr(param, "_is_flat_param")


def refuse_shard(param: Any, rule: str) -> None:
    if _is_flat_shard(param) or any(group.size() > 1 for group in groups_sharing(param)):
        raise ValueError(
            f"{rule} needs whole tensors, and these are split over processes: use DDP or "
            "ZeroRedundancyOptimizer, or an element-wise rule such as AdamW"
        )


def refuse_flat_shards(params: Iterable[Any]) -> None:
    if any(map(_is_flat_shard, params)):
        raise ValueError(
            "under FullyShardedDataParallel (FSDP1), clip_norm would clip each shard by its own "
            "norm: use the model's clip_grad_norm_, or fully_shard (FSDP2)"
        )


def join_norms(parts: Sequence[tuple[Clip, tuple[Any, ...], Any]]) -> None:
    """Give each (clip, process groups, device) the norm of all parts on all ranks."""
    if len(parts) == 1 and not parts[0][1]:
        return
    norms = [torch.as_tensor(clip.norm_in_place(), device=device) for clip, _, device in parts]
    squares = [norm.square() for norm in norms]
    for square, (_, groups, _) in zip(squares, parts, strict=True):
        for group in groups:
            dist.all_reduce(square, group=group)
    total = torch.stack([square.to(squares[0].device) for square in squares]).sum().sqrt()
    for norm in norms:
        norm.copy_(total)
