"""`Loader`: a dataset as a stream of mini-batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastopt.data._order import Order
from fastopt.data.blocks import (
    Blocks,
    WindowOrder,
    exceeds_memory,
    fine_blocks_for,
    window_rows_for,
)
from fastopt.data.dataset import Dataset
from fastopt.support.fixed import Fixed
from fastopt.support.ranges import whole

STATE_VERSION = 2  # version 1 had no fine blocks

# Small batches are gathered together, so that threads and prefetching have enough to work on.
_CHUNK_BYTES = 1 << 20
_UPLOAD_BYTES = 1 << 22
_CHUNK_BATCHES = 1024


@dataclass(slots=True)
class Cursor:
    """How far one loop over a loader has come."""

    epoch: int
    batch: int


class Loader:
    """A dataset as mini-batches. Each loop yields the next epoch, as tuples with one array for
    each of the dataset's.

    Args:
        dataset: The rows.
        batch_size: Rows in a batch, for each rank. The short last batch is kept.
        shuffle: "rows" is a true shuffle. "blocks" reads large blocks in random order and shuffles
            within a window of them. True chooses blocks only for files that cannot stay in memory.
            False keeps the order.
        seed: With the epoch, it fixes the order.
        drop_last: Drop the rows that do not fill a batch on every rank.
        rank: The number of this process, from 0.
        world_size: How many processes share the rows. They are padded to equal length with rows
            from the epoch's start; `fit` skips those.
        device: With "cuda", batches are torch tensors if the program has imported torch, and
            otherwise CuPy arrays.
        buffer_bytes: The window of "blocks": by default 128 MiB, or a tenth of the memory allowed
            if that is less.

    Examples:
        >>> loader = Loader(Dataset(range(5)), batch_size=2, shuffle=False)
        >>> [xb.tolist() for (xb,) in loader]
        [[0, 1], [2, 3], [4]]
    """

    dataset = Fixed[Dataset]()
    batch_size = Fixed[int]()
    drop_last = Fixed[bool]()
    _for_torch = False
    _fine_blocks = 0
    asked_for: tuple[str | None, int | None] = None, None  # a named mode, and `buffer_bytes`

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1000,
        shuffle: bool | str = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        device: Any = "cpu",
        buffer_bytes: int | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"expected a fastopt.Dataset, got {type(dataset).__name__}")
        if shuffle not in (False, True, "rows", "blocks"):
            raise ValueError(f"shuffle must be True, False, 'rows' or 'blocks', got {shuffle!r}")
        self.dataset = dataset
        self.batch_size = whole("batch_size", batch_size, 1)
        self.drop_last, self._shuffled = bool(drop_last), bool(shuffle)
        if buffer_bytes is not None:
            whole("buffer_bytes", buffer_bytes, 1)
        in_blocks = shuffle == "blocks" or (
            shuffle and shuffle != "rows" and exceeds_memory(dataset)
        )
        self._window_rows = window_rows_for(dataset, buffer_bytes) if in_blocks else 0
        self._fine_blocks = fine_blocks_for(dataset, self._window_rows) if in_blocks else 0
        self.asked_for = shuffle if isinstance(shuffle, str) else None, buffer_bytes
        self._blocks: Blocks | None = None
        self.seed = whole("seed", seed, 0)
        self._world_size = whole("world_size", world_size, 1, 2**31)
        self._rank = whole("rank", rank, 0, self._world_size - 1)
        self._uploader = None
        if device is not None and str(device) != "cpu":
            if dataset.is_sparse:
                raise ValueError("sparse batches stay on the CPU: make the loader with no device")
            from fastopt.data.upload import Uploader

            self._uploader = Uploader(device)
        self._cursor = Cursor(0, 0)
        self._resuming = True

    @property
    def shuffle(self) -> bool | str:
        """False, or how rows are shuffled: "rows" or "blocks"."""
        return self._shuffled and ("blocks" if self._window_rows else "rows")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_blocks": None}

    def _place(self) -> tuple[int, int]:
        return self._rank, self._world_size

    @property
    def rank(self) -> int:
        return self._place()[0]

    @property
    def world_size(self) -> int:
        return self._place()[1]

    @property
    def rows(self) -> int:
        """The rows that this rank sees in an epoch."""
        if self.drop_last:
            return len(self.dataset) // (self.world_size * self.batch_size) * self.batch_size
        return -(-len(self.dataset) // self.world_size)

    def rows_of_rank(self, rank: int) -> int:
        """Less those that pad its epoch, which come last."""
        if self.drop_last:
            return self.rows
        if self._window_rows:
            return min(max(len(self.dataset) - rank * self.rows, 0), self.rows)
        return len(range(rank, len(self.dataset), self.world_size))

    @property
    def own_rows(self) -> int:
        return self.rows_of_rank(self.rank)

    def __len__(self) -> int:
        return -(-self.rows // self.batch_size)

    def settle(self) -> int:
        """Make `state_dict` say where the next loop starts, though the last was left early.

        Returns the rows of its epoch that it will not yield, as after loading a state.
        """
        if not self._resuming:
            self._cursor, self._resuming = Cursor(self._cursor.epoch + 1, 0), True
        return self._cursor.batch * self.batch_size

    def begin_epoch(self) -> tuple[Cursor, Order]:
        """Start the next epoch, or carry on where a loaded state says."""
        self.settle()
        cursor, self._resuming = self._cursor, False
        key = f"epoch {self.seed} {cursor.epoch}" if self._shuffled else None
        if not (self._window_rows and self.rows):
            return cursor, self.dataset.order(key, *self._place())
        self._blocks = self._blocks or Blocks(self.dataset, self._window_rows, self._fine_blocks)
        # Each rank takes one run of the epoch, and so reads only its own share of the file.
        return cursor, WindowOrder(self._blocks, key, self.rank * self.rows)

    def _chunks(self, order: Order, starts: range, first_loop: bool) -> Iterator[list[Any]]:
        data, first = self.dataset, None if self._shuffled else 0
        start, rows, most = starts.start, starts.stop, starts.step
        if first_loop and start < rows and not self._window_rows and data.pager.has_large_files:
            count = min(self.batch_size, rows - start)  # the caller may want only a look
            with data.reading(count, first):
                arrays = data.take(order, start, count, None, self._for_torch)
            yield arrays
            start += count
        reading = data.reading(len(data), first)
        for at in range(start, rows, most):
            with reading:
                arrays = data.take(order, at, min(most, rows - at), None, self._for_torch)
            yield arrays

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        first_loop = self._resuming
        cursor, order = self.begin_epoch()
        size, rows = self.batch_size, self.rows
        start = cursor.batch * size
        chunk_bytes = _UPLOAD_BYTES if self._uploader else _CHUNK_BYTES
        together = chunk_bytes // (size * max(self.dataset.row_bytes, 1))
        together *= not self.dataset.is_sparse  # cutting a sparse matrix would copy it again
        most = min(size * min(max(together, 1), _CHUNK_BATCHES), max(rows, 1))
        if self._uploader:
            spans = ((at, min(most, rows - at)) for at in range(start, rows, most))
            chunks = self._uploader.chunks(self.dataset, order, spans, most)
        else:
            chunks = self._chunks(order, range(start, rows, most), first_loop)
        for arrays in chunks:
            for batch in self._cut(arrays):
                cursor.batch += 1
                yield batch

    def _cut(self, arrays: list[Any]) -> Iterator[tuple[Any, ...]]:
        size, count = self.batch_size, arrays[0].shape[0]
        if count <= size:
            yield tuple(arrays)
            return
        full = count // size
        stacks = [array[: full * size].reshape(full, size, *array.shape[1:]) for array in arrays]
        yield from zip(*stacks, strict=True)
        if count % size:
            yield tuple(array[full * size :] for array in arrays)

    @property
    def on_gpu(self) -> bool:
        return self._uploader is not None

    def _layout(self) -> dict[str, Any]:
        return {
            "rows": len(self.dataset),
            "batch_size": self.batch_size,
            "shuffle": self._shuffled,
            "drop_last": self.drop_last,
            "world_size": self.world_size,
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch yielded. It is the same on every rank."""
        epoch, batch = self._cursor.epoch, self._cursor.batch
        if batch and batch >= len(self):
            epoch, batch = epoch + 1, 0
        place = {
            "seed": self.seed,
            "epoch": epoch,
            "batch": batch,
            "window_rows": self._window_rows,
            "fine_blocks": self._fine_blocks,
        }
        return {"version": STATE_VERSION, **place, **self._layout()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next loop carry on exactly where a state was taken.

        Args:
            saved: What `state_dict` returned.
        """
        if not isinstance(saved, Mapping) or saved.get("version") not in (1, STATE_VERSION):
            raise ValueError(f"this is not a fastopt loader state of version 1 to {STATE_VERSION}")
        for name, value in self._layout().items():
            if saved.get(name) != value:
                raise ValueError(
                    f"the state was saved with {name}={saved.get(name)}, but here it is {value}"
                )
        seed, epoch = whole("seed", saved.get("seed"), 0), whole("epoch", saved.get("epoch"), 0)
        batch = whole("batch", saved.get("batch"), 0, max(len(self) - 1, 0))
        window_rows = whole("window_rows", saved.get("window_rows"), 0)
        window = window_rows, whole("fine_blocks", saved.get("fine_blocks", 0), 0, window_rows)
        # The saved choice holds, whatever memory there is now.
        if window != (self._window_rows, self._fine_blocks):
            (self._window_rows, self._fine_blocks), self._blocks = window, None
        self.seed, self._cursor, self._resuming = seed, Cursor(epoch, batch), True
