"""Sparse and complex gradients, as the kernels take them."""

from typing import Any

import torch

from fastopt.kernels.update.rows import Rows
from fastopt.torch.state import MOVING, real, values_of


def translated(param: Any, grad: Any, state: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The state that is returned may be a copy, of views."""
    if grad.layout == torch.strided:
        return real(param), real(grad), state
    grad = grad if grad.is_sparse else grad.to_sparse()
    if not (axes := grad.sparse_dim()):
        return translated(param, grad.to_dense(), state)
    indices, values, param = grad._indices(), real(grad._values()), real(param)
    if axes == 1:
        return param, Rows(indices[0], values), state
    flat = indices[0]
    for extent, index in zip(param.shape[1:axes], indices[1:], strict=True):
        flat = flat * extent + index
    if not param.is_contiguous():
        raise ValueError(
            "a gradient that is sparse along several axes needs a contiguous parameter"
        )

    def merged(each: Any) -> Any:
        like = torch.is_tensor(each) and each.shape == param.shape
        return each.detach().view(-1, *param.shape[axes:]) if like else each

    return merged(param), Rows(flat, values), {key: merged(each) for key, each in state.items()}


def with_moving_rows(param: Any, rows: Rows, state: dict[str, Any], name: str) -> Rows:
    """Adds a gradient of zero for each row whose momentum, under `name`, may not be zero."""
    moving = state.get(MOVING)
    if moving is None or (len(moving), moving.device) != (len(param), param.device):
        if (momentum := values_of(param, state, name)) is None:
            raise KeyError(name)
        moving = state[MOVING] = momentum.reshape(len(param), -1).any(1)
    earlier = moving.nonzero()[:, 0]
    moving[rows.indices] = True
    zeros = rows.values.new_zeros(()).expand(len(earlier), *rows.values.shape[1:])
    return Rows(torch.cat([earlier, rows.indices]), torch.cat([zeros, rows.values]))
