"""What layers read beside their own input, and where a batch's gradients of rows are listed."""

from typing import NamedTuple

import numpy as np

from fastopt.data.dataset import Dataset


class Needs(NamedTuple):
    """What a workspace must have room for."""

    batch_rows: int = 0  # whose gradient is summed
    entries: int | None = None  # of a sparse matrix that is read without its zeros

    def is_within(self, other: "Needs") -> bool:
        if self.entries is None or other.entries is None:
            return self.entries is other.entries and self.batch_rows <= other.batch_rows
        return self.batch_rows <= other.batch_rows and self.entries <= other.entries


def most_entries(data: Dataset, rows: int) -> int:
    """That so many distinct rows of sparse features can have."""
    source = data.sources[0]
    return min(source.matrix.nnz, rows * source.longest_row)


class Entries:
    """The nonzero features of a batch, which the engine lists before the layers run.

    They are also the first layer's gradient of rows. Its last `dense` rows belong to inputs that
    are not sparse, so they are in every batch, and come first.
    """

    def __init__(self, rows: int, entries: int, width: int, dense: int) -> None:
        self.dense, self.count = dense, np.zeros(1, np.int64)
        self.starts = np.full(rows + 1, dense)
        self.columns, self.places = np.empty((2, dense + entries), np.int64)
        self.values = np.empty(dense + entries)
        self.columns[:dense], self.places[:dense] = (
            np.arange(width, width + dense),
            np.arange(dense),
        )
        self.values[:dense] = 1
