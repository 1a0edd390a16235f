"""The memory in which threads take a model forward and backward. It does not grow with the data."""

from collections.abc import Sequence

import numpy as np

from fastopt.kernels.linalg.matmul import DEPTH, PANEL_BYTES
from fastopt.models._engine import TILE_ROWS
from fastopt.models.network import network_kernel
from fastopt.models.plan import ACTIVATIONS, LAYER_LIKE, LOSSES, PLAN_LIKE, Layer, Plan
from fastopt.runtime.devices import CACHE_LINE, aligned_zeros

_STRIP_VALUES = 8192
# The fields of a Plan or Layer that are offsets into a shard until the plan is written.
_IN_SHARD = {
    *("x", "z", "gradient", "transposed"),
    *("targets", "constants", "row_scratch", "panel_scratch", "spare_tile"),
}


def _padded(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


def _row_stride(nbytes: int) -> int:
    """Rows a power of two apart would all compete for a few cache sets."""
    stride = _padded(nbytes)
    return stride + CACHE_LINE if stride % 512 == 0 else stride


def allocate_like(shapes: Sequence[tuple[int, ...]], dtype: np.dtype) -> tuple[np.ndarray, list]:
    """One zeroed block and an aligned view of each shape, with the slack that tiles.py reads."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    starts = np.cumsum([0] + [_padded(size * dtype.itemsize) for size in sizes]) // dtype.itemsize
    block = aligned_zeros(int(starts[-1]) * dtype.itemsize + CACHE_LINE).view(dtype)
    spans = zip(starts, sizes, shapes, strict=False)
    return block, [block[start : start + size].reshape(shape) for start, size, shape in spans]


class Workspace:
    """One shard of memory for each thread, and the gradient that the shards add up to."""

    def __init__(
        self, params: Sequence[np.ndarray], activation: str, loss: str, threads: int
    ) -> None:
        dtype = params[0].dtype
        self._params = params  # the plans hold their addresses
        self.threads, self.itemsize, self.softmax = threads, dtype.itemsize, loss == "softmax"
        self.kernel = network_kernel(dtype)
        self.gradient, self.grads = allocate_like([param.shape for param in params], dtype)
        self.totals = np.zeros(len(self.gradient))
        self._choose_sizes(sum(param.size for param in params))

        self._used = 0
        self._reserve(8 * (len(PLAN_LIKE) + len(params) // 2 * len(LAYER_LIKE)))
        self.layers = self._lay_out_layers(params)
        plan = self._lay_out_plan(ACTIVATIONS.index(activation), LOSSES.index(loss))
        self.shards = aligned_zeros(threads * self._used).reshape(threads, -1)
        for shard in self.shards:
            self._write_plan(shard, plan)
            shard[plan.constants :].view(dtype)[0] = 1
        self.strips = np.array(self._strips(), np.int64)

    def _choose_sizes(self, values: int) -> None:
        # Even one tile of a very large model must take only a moment, or Ctrl-C would wait.
        self.tile_rows = min(max(10**9 // values // 24, 1) * 24, TILE_ROWS)
        # A second thread must earn the cost of moving weights and gradients between cores.
        self.shard_rows = max(16, 50_000 // (values + 500))
        self.piece_rows = self.tile_rows * min(max(2 * 10**8 // (values * self.tile_rows), 1), 32)

    def _reserve(self, nbytes: int) -> int:
        start = self._used
        self._used += _padded(nbytes) + CACHE_LINE
        return start

    def _lay_out_layers(self, params: Sequence[np.ndarray]) -> list[Layer]:
        size = self.itemsize
        layers: list[Layer] = []
        x_row = _row_stride(len(params[0]) * size)
        x = self._reserve(self.tile_rows * x_row)
        for weights, biases in zip(params[::2], params[1::2], strict=True):
            inputs, outputs = weights.shape
            single = outputs == 1 and biases is params[-1]
            z_row = size if single else _row_stride(outputs * size)
            gradient_row = size if single else _padded(outputs * size)
            z = self._reserve(self.tile_rows * z_row)
            gradient = self._reserve((inputs + 1) * gradient_row)
            transposed = self._reserve(_padded(outputs * size) // size * x_row if layers else 0)
            addresses = weights.ctypes.data, biases.ctypes.data
            tiles = x, x_row, z, z_row
            layers.append(
                Layer(inputs, outputs, *addresses, *tiles, gradient, gradient_row, transposed)
            )
            x, x_row = z, z_row
        return layers

    def _lay_out_plan(self, activation: int, loss: int) -> Plan:
        size, rows = self.itemsize, self.tile_rows
        widest = max(max(layer.x_row, layer.z_row) for layer in self.layers)
        self.target_stride = 1 if self.softmax else self.layers[-1].z_row // size
        return Plan._make(PLAN_LIKE)._replace(
            targets=self._reserve(rows * self.target_stride * size),
            weights=self._reserve(rows * size),
            layers=len(self.layers),
            activation=activation,
            loss=loss,
            row_scratch=self._reserve(3 * rows * size),
            panel_scratch=self._reserve(DEPTH * PANEL_BYTES),
            spare_tile=self._reserve(rows * max(layer.z_row for layer in self.layers)),
            constants=self._reserve(CACHE_LINE + widest),
        )

    def _write_plan(self, shard: np.ndarray, plan: Plan) -> None:
        base = shard.ctypes.data
        records: list[Plan | Layer] = [plan._replace(weights=plan.weights + base), *self.layers]
        words = [
            value + base * (name in _IN_SHARD)
            for record in records
            for name, value in zip(record._fields, record, strict=True)
        ]
        shard.view(np.int64)[: len(words)] = words

    def _strips(self) -> list[tuple[int, ...]]:
        """The engine's `Strip`s: tasks of a few thousand values that sum the shards' gradients."""
        strips: list[tuple[int, ...]] = []
        starts = [(g.ctypes.data - self.gradient.ctypes.data) // self.itemsize for g in self.grads]
        for layer, dw, db in zip(self.layers, starts[::2], starts[1::2], strict=True):
            width, stride = layer.outputs, layer.gradient_row
            step = _STRIP_VALUES // width + 1
            for row in range(0, layer.inputs, step):
                rows = min(step, layer.inputs - row)
                shape = (1, rows * width) if stride == width * self.itemsize else (rows, width)
                strips.append((layer.gradient + row * stride, stride, *shape, dw + row * width))
            strips.append((layer.gradient + layer.inputs * stride, 0, 1, width, db))
        return strips
