"""The buffers that carry steps' worklists to a GPU. None is reused until its step is done."""

from collections import defaultdict, deque
from typing import Any

import numpy as np

from fastopt.runtime.cuda.driver import Allocation, Context, Event

MOST_IN_FLIGHT = 256


class Staging:
    """One step's worklist, on the host and on the device, and the arrays that must outlive it."""

    def __init__(self, context: Context, nbytes: int) -> None:
        self.pinned, self.device = (
            Allocation(context, nbytes, pinned=True),
            Allocation(context, nbytes),
        )
        self.words = np.asarray(self.pinned).view(np.int64)
        self.finished = Event()
        self.owners: list[Any] = []


class Stagings:
    """Use it inside its context. Buffers are kept by size, because freeing one would wait."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_flight: deque[Staging] = deque()
        self._idle: defaultdict[int, list[Staging]] = defaultdict(list)

    def take(self, nbytes: int) -> Staging:
        if len(self._in_flight) >= MOST_IN_FLIGHT:
            self._in_flight[0].finished.wait()
        self.retire()
        size = 1 << max(nbytes.bit_length(), 14)
        return self._idle[size].pop() if self._idle[size] else Staging(self._context, size)

    def send(self, staging: Staging, stream: int, owners: list[Any]) -> None:
        """After its last launch is queued."""
        staging.finished.record(stream)
        staging.owners = owners
        self._in_flight.append(staging)

    def retire(self) -> None:
        while self._in_flight and self._in_flight[0].finished.done():
            staging = self._in_flight.popleft()
            staging.owners = []
            self._idle[staging.device.nbytes].append(staging)
