"""A team on a gloo group of `torch.distributed`. Nothing that it exchanges is pickled."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np
import torch
import torch.distributed as dist

from fastopt.support import storage
from fastopt.support.ranges import Range
from fastopt.support.team import Team
from fastopt.train.ranks.courier import Courier, Job, LostRankError
from fastopt.train.ranks.world import start_world

TIMEOUT = "FASTOPT_RANK_TIMEOUT"


def _timeout() -> float:
    text = os.environ.get(TIMEOUT, "30")
    with suppress(ValueError):
        return Range(2, 1e6).check(TIMEOUT, float(text))
    raise ValueError(f"{TIMEOUT} must be a number of seconds from 2 up, got {text!r}")


@contextmanager
def _explaining_a_wait() -> Iterator[None]:
    message = (
        "still waiting for the other ranks, which must all make this call. To train alone, "
        "give fit a loader with world_size=1, or fit_table distributed=False"
    )
    timer = threading.Timer(_timeout() / 2, warnings.warn, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class GlooTeam(Team):
    """It has a group of its own, so that its exchanges never mix with the program's."""

    _latest: ClassVar["GlooTeam | None"] = None

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._group: Any = None
        self._courier: Courier | None = None

    @classmethod
    def of_the_world(cls) -> "GlooTeam":
        if not dist.is_initialized():
            with _explaining_a_wait():
                start_world()
        if cls._latest is None or not cls._latest._is_current():
            cls._latest = cls()
        return cls._latest

    def _is_current(self) -> bool:
        with suppress(KeyError, ValueError):  # the program has destroyed its groups
            return self._group is not None and dist.get_backend(self._group) == "gloo"
        return False

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._courier:
            yield
            return
        seconds = _timeout()
        try:
            with _explaining_a_wait():
                dist.barrier()  # a rank may be as late as the program's own group allows
            self._group = self._group or dist.new_group(
                backend="gloo", timeout=timedelta(seconds=seconds)
            )
        except RuntimeError as error:
            raise LostRankError.after(error) from None
        self._courier = courier = Courier(self.stack, self._gather_bytes)
        try:
            with courier:
                yield
        finally:
            self._courier = None
            if courier.is_cut_off:  # closing the connections tells those who still wait for us
                group, self._group = self._group, None
                dist.destroy_process_group(group)

    def submit(self, job: Job, first: float = 0, second: float = 0) -> Future[Any]:
        """Run `job` in the background, on a row of these two numbers from each rank."""
        assert self._courier, "ranks exchange only inside together()"
        return self._courier.submit(job, first, second)

    # These four are for jobs, and for nothing else.

    def add_up(self, array: np.ndarray) -> None:
        """In place. Each element is summed once, in a fixed order, and then handed round."""
        if array.size:
            dist.all_reduce(torch.from_numpy(array), group=self._group)

    def broadcast(self, array: np.ndarray) -> None:
        if array.size:
            dist.broadcast(torch.from_numpy(array.reshape(-1).view(np.uint8)), 0, self._group)

    def stack(self, array: np.ndarray) -> np.ndarray:
        stacked = np.empty((self.size, *array.shape), array.dtype)
        if array.size:
            dist.all_gather(list(torch.from_numpy(stacked)), torch.from_numpy(array), self._group)
        return stacked

    def lists(self, own: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        padded = np.zeros(int(lengths.max()), own.dtype)
        padded[: len(own)] = own
        return [row[: int(n)] for row, n in zip(self.stack(padded), lengths, strict=True)]

    def _gather_bytes(self, own: bytes, lengths: np.ndarray) -> list[bytes]:
        return [row.tobytes() for row in self.lists(np.frombuffer(own, np.uint8), lengths)]

    def gather(self, value: Any) -> list[Any]:
        own = storage.to_bytes(value)

        def gather(notes: np.ndarray) -> list[bytes]:
            return self._gather_bytes(own, notes[:, 0])

        return list(map(storage.from_bytes, self.submit(gather, len(own)).result()))

    def from_leader(self, make: Callable[[], Any]) -> Any:
        own = bytearray(storage.to_bytes(make()) if self.leads else b"")

        def from_leader(notes: np.ndarray) -> bytearray:
            message = own or bytearray(int(notes[0, 0]))
            self.broadcast(np.frombuffer(message, np.uint8))
            return message

        return storage.from_bytes(self.submit(from_leader, len(own)).result())
