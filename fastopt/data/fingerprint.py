"""A hash that changes with any value of a dataset."""

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from fastopt.data._gather import Source, gather
from fastopt.data._order import Order
from fastopt.data.dataset import Dataset, through
from fastopt.support import storage
from fastopt.support.team import ALONE, Team

_HASHED_BYTES = 1 << 20


def _digest_of(data: Dataset, source: Source, team: Team) -> str:
    """From a sum over chunks, so that any number of ranks can share them out."""
    if (matrix := source.matrix) is not None:
        return storage.digest([matrix.shape, matrix.indptr, matrix.indices, matrix.data])
    if source.program is not None:
        return storage.digest(
            [_digest_of(data, through(source, None), team), source.program.arrays]
        )
    rows, size = len(source.array), _HASHED_BYTES // max(source.row_bytes, 1) + 1
    order, buffer = Order(rows), np.empty((size, *source.shape), source.dtype)
    starts, total = range(0, rows, size), 0
    for start in map(starts.__getitem__, team.span(len(starts))):
        with data.pager.reading(rows):
            gather((source,), order, start, count := min(size, rows - start), [buffer])
        total += xxh3_64_intdigest(buffer[:count].reshape(-1).view(np.uint8).data, start)
    return f"{source.dtype} {source.shape} {team.total(total)}"


def fingerprint_of(data: Dataset, known: dict[int, str], team: Team = ALONE) -> str:
    """Of the underlying arrays and the choice of rows. `known` spares hashing one array twice."""
    for source in data.sources:
        if id(source) not in known:
            known[id(source)] = _digest_of(data, source, team)
    parts = len(data), data.stages, [known[id(source)] for source in data.sources]
    return xxh3_64(repr(parts).encode()).hexdigest()
