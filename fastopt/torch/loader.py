"""`Loader` for torch."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from fastopt.data import loader
from fastopt.data.dataset import Dataset
from fastopt.runtime._pool import find_torch_threads
from fastopt.support.ranges import whole

find_torch_threads()


class Loader(loader.Loader):
    """Yields tensors that share the gathered memory. Ranks default to `torch.distributed`'s."""

    _for_torch = True

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1000,
        shuffle: bool | str = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "cpu",
        buffer_bytes: int | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("give both rank and world_size, or neither")
        self._automatic = rank is None
        place = (rank or 0, 1 if world_size is None else world_size)
        super().__init__(
            dataset, batch_size, shuffle, seed, drop_last, *place, device, buffer_bytes
        )

    def _place(self) -> tuple[int, int]:
        # Asked each time, because Lightning starts the process group after the loader is made.
        if self._automatic and dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return super()._place()

    def _cut(self, arrays: list[Any]) -> Iterator[tuple[Any, ...]]:
        if self.dataset.is_sparse:
            X, *others = arrays
            parts = map(torch.as_tensor, (X.indptr, X.indices, X.data))
            matrix = torch.sparse_csr_tensor(*parts, X.shape, check_invariants=False)
            return iter([(matrix, *map(torch.as_tensor, others))])
        tensors = map(torch.as_tensor, arrays)
        return zip(*(tensor.split(self.batch_size) for tensor in tensors), strict=True)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. A state loaded from the middle of it is kept."""
        if not (self._resuming and self._cursor.epoch == epoch):
            self._cursor, self._resuming = loader.Cursor(whole("epoch", epoch, 0), 0), True

    @property
    def sampler(self) -> "Loader":
        """Lightning resumes a finished epoch through `sampler.set_epoch`, not the state dict."""
        return self
