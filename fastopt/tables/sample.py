"""Rows of a dataset, held in memory."""

import numpy as np

from fastopt.data._order import Order
from fastopt.data.blocks import exceeds_memory
from fastopt.data.dataset import Dataset
from fastopt.models.errors import refuse_first

_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 20, 1 << 25
_BEYOND_MEMORY_ROWS = 1 << 17  # each is then a read from disk


class Sample:
    """Rows in memory, in random order: all of a small dataset. Features are fitted to these."""

    def __init__(self, stored: Dataset, seed: int) -> None:
        most = _BEYOND_MEMORY_ROWS if exceeds_memory(stored) else _SAMPLE_ROWS
        width = int(np.prod(stored.sources[0].shape))
        count = min(len(stored), most, max(_SAMPLE_CELLS // max(width, 1), 2000))
        order = stored.order(f"sample {seed}")
        with stored.reading(count):
            cells, self.y, *given = stored.take(order, 0, count)
        self.cells, self.rows = cells.reshape(count, width), order.rows(0, count)
        self.weights = given[0].ravel().astype(float) if given else np.ones(count)
        self.is_whole = count == len(stored)
        why = "fill in or drop missing and infinite values"
        refuse_first(~np.isfinite(self.y), self.y, self.rows, "the target", why)
        refuse_first(
            np.isinf(self.cells), self.cells, self.rows, "the feature", "make it NaN or finite"
        )

    def of(self, data: Dataset, chosen: np.ndarray) -> Dataset:
        """Some of these rows, from a dataset that is read through programs."""
        order = Order(0)
        order.use_table(0, rows := self.rows[chosen])
        arrays = data.take(order, 0, len(rows))
        ids = arrays.pop().astype(np.int32) if data.has_ids else None
        taken = Dataset(*arrays, ids=ids)
        taken.is_prepared = True
        return taken
