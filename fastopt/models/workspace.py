"""The memory in which threads take a model forward and backward. It does not grow with the data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.linalg.matmul import DEPTH, PANEL_BYTES
from fastopt.kernels.update.rows import RowBuffer
from fastopt.models._engine import OP_FIELDS, PLAN_FIELDS, TILE_ROWS
from fastopt.models.architecture import Architecture
from fastopt.models.feed import Entries, Needs
from fastopt.models.knots import room_for_knots
from fastopt.models.layer import Layer, Offset, Space, Tile, padded
from fastopt.models.loss import Loss
from fastopt.models.parameters import allocate_like
from fastopt.runtime.devices import CACHE_LINE, aligned_zeros

_MOST_TILES = 32  # of a shard, in one piece of a batch
MOST_PIECE_ROWS = 4 * _MOST_TILES * TILE_ROWS  # predictions take four pieces at a time
_IN_PLAN, _IN_OP = ({name: at for at, name in enumerate(f)} for f in (PLAN_FIELDS, OP_FIELDS))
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


def _words(structs: list[tuple[Mapping[str, Any], dict[str, int]]]) -> tuple[list[int], list[int]]:
    """Of (fields, their places), one struct after another; and which words are `Offset`s."""
    words: list[int] = []
    offsets = []
    for fields, places in structs:
        start = len(words)
        words += [0] * len(places)
        for name, value in fields.items():
            words[start + places[name]] = value.ctypes.data if type(value) is np.ndarray else value
            if type(value) is Offset:
                offsets.append(start + places[name])
    return words, offsets


class Workspace:
    """One shard of memory for each thread, and the gradients that the shards add up to."""

    def __init__(
        self,
        made: Architecture,
        members: Sequence[Sequence[Bound]],
        params: Sequence[np.ndarray],
        threads: int,
        needs: Needs,
    ) -> None:
        dtype, loss = made.dtype, made.loss
        self.threads, self.needs, self.itemsize = threads, needs, dtype.itemsize
        self.members, self.layers = len(members), len(members[0])
        self.work = sum(bound.layer.work() for layers in members for bound in layers)
        self._choose_sizes(self.work)

        space = Space(dtype, self.tile_rows, needs.batch_rows)
        space.reserve(8 * (len(PLAN_FIELDS) + self.members * (self.layers + 1) * len(OP_FIELDS)))
        self._make_inputs(space, made)
        self._summed: list[tuple[np.ndarray, int, int]] = []
        self._by_rows: dict[int, RowBuffer] = {}
        # These hold the arrays whose addresses the shards have.
        self._ops = [op for layers in members for op in self._place(space, layers, loss)]
        self._make_gradients(params, made.embedded)
        self._choose_split(self.work)
        scores = self._ops[-1]
        one_target = loss.kind.targets(scores["inputs"]) == 1
        self.target_stride = 1 if one_target else scores["x_row"] // self.itemsize
        plan = self._plan(space)
        self.shards = aligned_zeros(threads * space.used).reshape(threads, -1)
        words, offsets = _words([(plan, _IN_PLAN), *((op, _IN_OP) for op in self._ops)])
        structs = self.shards.view(np.int64)[:, : len(words)]
        structs[...] = words
        structs[:, offsets] += self.shards.ctypes.data + space.used * np.arange(threads)[:, None]
        self.shards[:, plan["constants"] :].view(dtype)[:, 0] = 1

    def serves(self, threads: int, needs: Needs) -> bool:
        return threads == self.threads and (needs is self.needs or needs.is_within(self.needs))

    def _make_inputs(self, space: Space, made: Architecture) -> None:
        inputs, self.entries, self.rows_in_batch = made.sizes[0], None, space.rows_in_batch
        if self.needs.entries is not None:
            rows = max(self.needs.batch_rows, 4 * self.threads * self.piece_rows)
            self.entries = space.entries = Entries(rows, self.needs.entries, inputs, made.embedded)
            inputs = 0
        self.inputs = space.features = space.tile(inputs)._replace(wants_gradient=False)
        row = 8 * len(made.embeddings)
        self.ids = space.ids = Tile(space.reserve(self.tile_rows * row), row, row // 8)
        if made.numeric_embeddings:
            self.knots = space.knots = room_for_knots(*made.numeric_shape[:2], made.dtype)

    def _choose_sizes(self, values: int) -> None:
        # Even one tile of a very large model must take only a moment, or Ctrl-C would wait.
        self.tile_rows = min(max(10**9 // values // 24, 1) * 24, TILE_ROWS)
        # A second thread must earn the cost of moving weights and gradients between cores.
        self.shard_rows = max(16, 50_000 // (values + 500))
        self.piece_rows = self.tile_rows * min(
            max(2 * 10**8 // (values * self.tile_rows), 1), _MOST_TILES
        )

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
            z, fields, gradients, rows = layer.place(space, x, params)
            self._summed += [(params[name], *place) for name, place in gradients.items()]
            self._by_rows |= {id(params[name]): buffer for name, buffer in rows.items()}
            yield _op(layer.kernel(space.dtype.type), x, z, fields)
            x = z
        yield _op(loss.kernel(space.dtype.type), x, x, {"settings": np.array(loss.settings)})

    def _make_gradients(self, params: Sequence[np.ndarray], embedded: int) -> None:
        """Of the weights of sparse features, only the rows for `embedded` values are summed."""
        dense = [param for param in params if id(param) not in self._by_rows]
        _, arrays = allocate_like([param.shape for param in dense], params[0].dtype)
        of_param: dict[int, Any] = dict(zip(map(id, dense), arrays, strict=True)) | self._by_rows
        self.grads = [of_param[id(param)] for param in params]
        strips: list[tuple[int, ...]] = []
        self.summed_values = 0
        for param, start, stride in self._summed:
            grad = of_param[id(param)]
            grad = grad.values[:embedded] if isinstance(grad, RowBuffer) else grad
            strips += self._strips(start, stride, grad)
            self.summed_values += grad.size
        self.strips, self.totals = np.array(strips, np.int64), np.zeros(self.summed_values)

    def _strips(self, start: int, stride: int, grad: np.ndarray) -> Iterator[tuple[int, ...]]:
        """The engine's `Strip`s: tasks of a few thousand values that sum the shards' gradients."""
        width, address = grad.shape[-1], grad.ctypes.data
        height, step = grad.size // width, _STRIP_VALUES // width + 1
        for row in range(0, height, step):
            rows, done = min(step, height - row), row * width
            shape = (1, rows * width) if stride == width * self.itemsize else (rows, width)
            targets = address + done * self.itemsize, self.summed_values + done
            yield start + row * stride, stride, *shape, *targets

    def _plan(self, space: Space) -> dict[str, Offset]:
        column = self.tile_rows * self.itemsize
        spare_rows = padded(column) // self.itemsize  # transposing writes whole squares
        return {
            "row_numbers": space.reserve(8 * self.tile_rows),
            "targets": space.reserve(column * self.target_stride),
            "sample_weights": space.reserve(column),
            "row_scratch": space.reserve(2 * column),
            "panel_scratch": space.reserve(DEPTH * PANEL_BYTES),
            "spare_tile": space.reserve(spare_rows * max(op["z_row"] for op in self._ops)),
            "constants": space.reserve(CACHE_LINE + space.widest),
        }
