"""`Loader`: a dataset as a stream of mini-batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastopt.data._order import Order
from fastopt.data.blocks import Blocks, WindowOrder, exceeds_memory, window_rows_for
from fastopt.data.dataset import Dataset
from fastopt.ranges import whole

STATE_VERSION = 1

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
    """Each loop yields the next epoch, as tuples with one array for each of the dataset's.

    Batches are the caller's to keep. `batch_size` is per rank. Ranks are padded to equal length
    with rows from the start of the epoch; only `drop_last` drops rows. With `device="cuda"`,
    batches are torch tensors if the program has imported torch, and otherwise CuPy arrays.

    `shuffle="rows"` is a true shuffle. `"blocks"` reads large blocks in random order and shuffles
    within `buffer_bytes` of them. True chooses blocks only for files that cannot stay in memory.

    >>> loader = Loader(Dataset(range(5)), batch_size=2, shuffle=False)
    >>> [xb.tolist() for (xb,) in loader]
    [[0, 1], [2, 3], [4]]
    """

    _for_torch = False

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
        self._blocks: Blocks | None = None
        self.seed = whole("seed", seed, 0)
        self._world_size = whole("world_size", world_size, 1, 2**31)
        self._rank = whole("rank", rank, 0, self._world_size - 1)
        self._uploader = None
        if device is not None and str(device) != "cpu":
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

    def __len__(self) -> int:
        return -(-self.rows // self.batch_size)

    def begin_epoch(self) -> tuple[Cursor, Order]:
        """Start the next epoch, or carry on where a loaded state says."""
        if not self._resuming:
            self._cursor = Cursor(self._cursor.epoch + 1, 0)
        self._resuming = False
        key = f"epoch {self.seed} {self._cursor.epoch}" if self.shuffle else None
        if not (self._window_rows and self.rows):
            return self._cursor, self.dataset.order(key, self.rank, self.world_size)
        self._blocks = self._blocks or Blocks(self.dataset, self._window_rows)
        # Each rank takes one run of the epoch, and so reads only its own share of the file.
        return self._cursor, WindowOrder(self._blocks, key, self.rank * self.rows)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        cursor, order = self.begin_epoch()
        size, rows = self.batch_size, self.rows
        chunk_bytes = _UPLOAD_BYTES if self._uploader else _CHUNK_BYTES
        together = chunk_bytes // (size * max(self.dataset.row_bytes, 1))
        most = min(size * min(max(together, 1), _CHUNK_BATCHES), max(rows, 1))
        spans = ((at, min(most, rows - at)) for at in range(cursor.batch * size, rows, most))
        if self._uploader:
            chunks = self._uploader.chunks(self.dataset, order, spans, most)
        else:
            chunks = (self.dataset.take(order, *span, None, self._for_torch) for span in spans)
        for arrays in chunks:
            for batch in self._cut(arrays):
                cursor.batch += 1
                yield batch

    def _cut(self, arrays: list[Any]) -> Iterator[tuple[Any, ...]]:
        size, count = self.batch_size, len(arrays[0])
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
        }
        return {"version": STATE_VERSION, **place, **self._layout()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next loop carry on exactly where `saved` was taken."""
        if not isinstance(saved, Mapping) or saved.get("version") != STATE_VERSION:
            raise ValueError(f"this is not a fastopt loader state of version {STATE_VERSION}")
        for name, value in self._layout().items():
            if saved.get(name) != value:
                raise ValueError(
                    f"the state was saved with {name}={saved.get(name)}, but here it is {value}"
                )
        seed, epoch = whole("seed", saved.get("seed"), 0), whole("epoch", saved.get("epoch"), 0)
        batch = whole("batch", saved.get("batch"), 0, max(len(self) - 1, 0))
        window_rows = whole("window_rows", saved.get("window_rows"), 0)
        if window_rows != self._window_rows:  # the saved choice holds, whatever memory there is now
            self._window_rows, self._blocks = window_rows, None
        self.seed, self._cursor, self._resuming = seed, Cursor(epoch, batch), True
