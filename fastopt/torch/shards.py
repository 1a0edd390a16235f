"""Parameters that are spread over processes: DTensors, and ZeRO's partitions."""

import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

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


def enclosing_zero_group() -> tuple[Any, ...]:
    """The process group of a ZeroRedundancyOptimizer that is now making its local optimizer.

    It passes that optimizer one rank's parameters and no sign that there are others, so the call
    stack is the only place to learn that a norm must be summed over ranks.
    """
    module = sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer")
    frame: FrameType | None = sys._getframe()
    while module and frame:
        if frame.f_globals is vars(module):
            return (frame.f_locals["self"].process_group,)
        frame = frame.f_back
    return ()


def refuse_flat_shards(params: Iterable[Any]) -> None:
    """FSDP1 hands over plain tensors that are shards, with no sign of their process group."""
    if any(getattr(p, "_fsdp_flattened", False) or hasattr(p, "_is_flat_param") for p in params):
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
