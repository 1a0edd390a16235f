"""The memory in which threads take a model forward and backward. It does not grow with the data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.linalg.matmul import DEPTH, PANEL_BYTES
from fastopt.models._engine import OP_FIELDS, PLAN_FIELDS, TILE_ROWS
from fastopt.models.layer import Layer, Offset, Space, Tile, padded
from fastopt.models.loss import Loss
from fastopt.models.parameters import allocate_like
from fastopt.runtime.devices import CACHE_LINE, aligned_zeros

_STRIP_VALUES = 8192
_LARGE_GRADIENT = 1 << 21  # bytes
_VALUES_PER_PART = 32768


class Bound(NamedTuple):
    layer: Layer
    params: dict[str, np.ndarray]


def _op(kernel: int, x: Tile, z: Tile, fields: Mapping[str, Any]) -> dict[str, Any]:
    shape = {"inputs": x.width, "x": x.start, "x_row": x.stride}
    shape |= {"outputs": z.width, "z": z.start, "z_row": z.stride}
    return {"kernel": kernel, "plan": Offset(0), **shape, **fields}


def _word(value: Any, base: int) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return base + value if isinstance(value, Offset) else value


class Workspace:
    """One shard of memory for each thread, and the gradient that the shards add up to."""

    def __init__(
        self,
        members: Sequence[Sequence[Bound]],
        params: Sequence[np.ndarray],
        inputs: int,
        loss: Loss,
        threads: int,
    ) -> None:
        dtype = params[0].dtype
        self.threads, self.itemsize = threads, dtype.itemsize
        self.members, self.layers = len(members), len(members[0])
        self.gradient, self.grads = allocate_like([param.shape for param in params], dtype)
        self._grad_of = dict(zip(map(id, params), self.grads, strict=True))
        self.totals = np.zeros(len(self.gradient))
        self._choose_sizes(values := sum(param.size for param in params))

        space = Space(dtype, self.tile_rows)
        space.reserve(8 * (len(PLAN_FIELDS) + self.members * (self.layers + 1) * len(OP_FIELDS)))
        self.inputs = space.tile(inputs)._replace(wants_gradient=False)
        self._strips: list[tuple[int, ...]] = []
        # These hold the arrays whose addresses the shards have.
        self._ops = [op for layers in members for op in self._place(space, layers, loss)]
        self.strips = np.array(self._strips, np.int64)
        self._choose_split(values)
        scores = self._ops[-1]
        one_target = loss.kind.targets(scores["inputs"]) == 1
        self.target_stride = 1 if one_target else scores["x_row"] // self.itemsize
        plan = self._plan(space)
        self.shards = aligned_zeros(threads * space.used).reshape(threads, -1)
        named = [plan.get(name, 0) for name in PLAN_FIELDS]
        named += [op.get(name, 0) for op in self._ops for name in OP_FIELDS]
        for shard in self.shards:
            base = shard.ctypes.data
            shard.view(np.int64)[: len(named)] = [_word(value, base) for value in named]
            shard[plan["constants"] :].view(dtype)[0] = 1

    def _choose_sizes(self, values: int) -> None:
        # Even one tile of a very large model must take only a moment, or Ctrl-C would wait.
        self.tile_rows = min(max(10**9 // values // 24, 1) * 24, TILE_ROWS)
        # A second thread must earn the cost of moving weights and gradients between cores.
        self.shard_rows = max(16, 50_000 // (values + 500))
        self.piece_rows = self.tile_rows * min(max(2 * 10**8 // (values * self.tile_rows), 1), 32)

    def _choose_split(self, values: int) -> None:
        """Threads that split a batch by rows exchange whole gradients; by columns, only its values.

        So columns win where a gradient outgrows a core's cache, and the batch is small beside it.
        """
        self.split_team = min(self.threads, values // _VALUES_PER_PART)
        per_row = sum(op["inputs"] for op in self._ops if op.get("splits"))
        worthwhile = self.threads > 1 and per_row and values * self.itemsize >= _LARGE_GRADIENT
        self.split_rows = values // (4 * per_row) if worthwhile else 0

    def _place(self, space: Space, layers: Sequence[Bound], loss: Loss) -> Iterator[dict[str, Any]]:
        x = self.inputs
        for layer, params in layers:
            z, fields, gradients = layer.place(space, x, params)
            for name, (start, stride) in gradients.items():
                self._add_strips(start, stride, self._grad_of[id(params[name])])
            yield _op(layer.kernel(space.dtype.type), x, z, fields)
            x = z
        yield _op(loss.kernel(space.dtype.type), x, x, {"settings": np.array(loss.settings)})

    def _add_strips(self, start: int, stride: int, grad: np.ndarray) -> None:
        """The engine's `Strip`s: tasks of a few thousand values that sum the shards' gradients."""
        target = (grad.ctypes.data - self.gradient.ctypes.data) // self.itemsize
        width = grad.shape[-1]
        height, step = grad.size // width, _STRIP_VALUES // width + 1
        for row in range(0, height, step):
            rows = min(step, height - row)
            shape = (1, rows * width) if stride == width * self.itemsize else (rows, width)
            self._strips.append((start + row * stride, stride, *shape, target + row * width))

    def _plan(self, space: Space) -> dict[str, Offset]:
        column = self.tile_rows * self.itemsize
        spare_rows = padded(column) // self.itemsize  # transposing writes whole squares
        return {
            "row_numbers": space.reserve(8 * self.tile_rows),
            "targets": space.reserve(column * self.target_stride),
            "sample_weights": space.reserve(column),
            "row_scratch": space.reserve(3 * column),
            "panel_scratch": space.reserve(DEPTH * PANEL_BYTES),
            "spare_tile": space.reserve(spare_rows * max(op["z_row"] for op in self._ops)),
            "constants": space.reserve(CACHE_LINE + space.widest),
        }
