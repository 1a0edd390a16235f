"""When ranks that take local steps exchange.

It follows from estimated costs, and never from the clock, so that a run repeats bit for bit.
"""

import math
from typing import NamedTuple

from fastopt.data.loader import Loader
from fastopt.train.run import Run

_SECONDS_PER_WORK = 2.5e-11  # for a row, on one thread
_WORK_OF_A_ROW = 500  # reading it
_EXCHANGE_SECONDS = 1e-3
_SECONDS_PER_BYTE = 2e-9
_FEWEST_ROWS = 64  # of an update; fewer would spend much of their time on the update itself
_ROUNDS_PER_EPOCH = 12
_HOT = 32
_MOST_GAIN = 4


class Plan(NamedTuple):
    """Intervals count batches."""

    parts: int  # updates for each batch
    rounds_every: int
    meetings_every: int
    gain: float  # of the outer momentum, where the ranks keep moving the same way
    hot: int  # a round sends the rows of a table that have had so many gradients


def parts_for(loader: Loader, sync_every: int | None) -> int:
    """Into how many updates a rank cuts each batch."""
    most = min(loader.batch_size, loader.rows) // _FEWEST_ROWS
    return 1 if sync_every else max(min(loader.world_size, most), 1)


def plan_for(run: Run, threads: int, dense_bytes: int, table_bytes: int) -> Plan:
    loader, ranks = run.loader, run.team.size
    work = sum(bound.layer.work() for layers in run.network.members for bound in layers)
    rows = min(loader.batch_size, loader.rows)
    batch = (rows + 8) * (work + _WORK_OF_A_ROW) * _SECONDS_PER_WORK / threads
    latency = _EXCHANGE_SECONDS * (3 if table_bytes else 1) / batch
    round_ = latency + dense_bytes * _SECONDS_PER_BYTE / batch
    lap = latency * (ranks - 2) + round_  # gloo passes each message round a ring
    meeting = 4 * (lap + table_bytes * _SECONDS_PER_BYTE / batch)
    cheap, often = max(20 * round_, 2 * lap), len(loader) / _ROUNDS_PER_EPOCH
    every = run.sync_every or math.ceil(min(cheap, often))
    meetings = every * math.ceil(max(2 / batch, 20 * meeting) / every)
    if run.sync_every:
        return Plan(1, every, meetings, 1.0, 1)
    parts = parts_for(loader, None)
    gain = min(ranks / math.sqrt(parts), _MOST_GAIN)
    return Plan(parts, every, meetings, gain, _HOT)
