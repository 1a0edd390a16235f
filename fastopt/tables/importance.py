"""Permutation importance (Breiman, 2001): how much a model leans on each column."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.checks import fitting
from fastopt.models.evaluation import metrics_of
from fastopt.models.network import Network
from fastopt.models.weighting import weigh
from fastopt.support.ranges import whole
from fastopt.tables.encode.cells import cells_in
from fastopt.tables.encode.expansion import width_of
from fastopt.tables.prepare import check_plain, encoder_of, from_stored, has_cells
from fastopt.tables.scores import labelled

MOST_ROWS = 20_000
_MOST_VALUES = 1 << 31  # read in all, over all columns


def _spans(network: Network, width: int) -> dict[str, range]:
    """Where each column lies in a stored row."""
    if not network.encoding:
        return {str(at): range(at, at + 1) for at in range(width)}
    columns = encoder_of(network).columns
    if has_cells(network):
        return {column["name"]: cells_in(column) for column in columns}
    ends = accumulate(map(width_of, columns))
    return {c["name"]: range(end - width_of(c), end) for c, end in zip(columns, ends, strict=True)}


def sample_of(network: Network, data: Dataset, rows: int, seed: int = 0) -> list[np.ndarray]:
    """Stored rows and their labels, at random."""
    fitting(network, data)
    if has_cells(network) and not data.has_cells:
        raise TypeError("give this model a table, or convert(..., like=model)")
    stored, rows = data.stored() if has_cells(network) else data, min(rows, len(data))
    with stored.reading(rows):
        return stored.take(stored.order(f"sample {seed}"), 0, rows)


def importance(
    network: Network, table: Any, seed: int, reading: Mapping[str, Any]
) -> dict[str, float]:
    with labelled(network, table, reading) as data:
        check_plain(data.stored())
        width = max(int(np.prod(data.stored().sources[0].shape)), 1)
        rows = min(max(_MOST_VALUES // width**2, 200), MOST_ROWS)
        stored, *labels = sample_of(network, data, rows, whole("seed", seed, 0))
    stored, random = stored.reshape(len(stored), -1), np.random.default_rng(seed)
    weighting = weigh(Dataset(stored, *labels), network.loss, network.outputs)

    def loss() -> float:
        return metrics_of(network, from_stored(network, stored, *labels), weighting)["loss"]

    usual, rises = loss(), {}
    for name, span in _spans(network, stored.shape[1]).items():
        own = stored[:, span.start : span.stop]
        before = own.copy()
        own[...] = before[random.permutation(len(own))]
        rises[name], own[...] = loss() - usual, before
    return dict(sorted(rises.items(), key=lambda pair: -pair[1]))
