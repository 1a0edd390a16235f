"""A model's scores on labelled rows, beside those of a constant."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.data.folder import write_folder
from fastopt.models.architecture import Architecture
from fastopt.models.checks import fitting
from fastopt.models.evaluation import metrics_of
from fastopt.models.network import Network
from fastopt.models.weighting import weigh
from fastopt.support.atomic import scratch_folder
from fastopt.tables.apply import labelled_chunks, options_like
from fastopt.tables.prepare import encoder_of, has_cells
from fastopt.tables.sources import is_dataset

_SAMPLE_ROWS = 1 << 16
_GRID = np.linspace(0, 1, 9)


def _metrics(network: Network, data: Dataset, class_weight: Any = None) -> dict[str, float]:
    weighting = weigh(data, network.loss, network.outputs, class_weight)
    found = metrics_of(network, data, weighting, precision=True)
    # The compiled loss knows nothing of the bounds that predictions are kept within.
    return found | {"loss": found["rmse"] ** 2} if network.loss.name == "squared" else found


def _constant(like: Network, scores: Any, labels: Dataset) -> tuple[Network, Dataset]:
    made = like.architecture
    network = Network(Architecture((1, like.outputs), made.loss, made.activation, np.dtype("d")))
    network.by_role["biases"][0][...] = scores
    nothing = np.broadcast_to(np.float32(0), (len(labels.sources[0].array), 1))
    return network, labels.with_sources([*Dataset(nothing).sources, *labels.sources])


def best_constant(network: Network, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The scores that, given to every row, have the least loss."""
    if classes := network.task.classes(network.outputs):
        logs = np.log(np.bincount(y.ravel().astype(np.intp), weights, classes) + 0.01)
        return logs if network.outputs > 1 else logs[1:] - logs[0]
    y = y.reshape(len(y), -1)
    if network.loss.name == "squared":
        return np.average(y, axis=0, weights=weights)
    labels = Dataset(*(array[:_SAMPLE_ROWS] for array in (y, weights) if array is not None))
    low, high = (-30.0, 30.0) if network.loss.has_link else (y.min(), y.max())
    for _ in range(12):
        grid = low + (high - low) * _GRID
        at = int(np.argmin([_metrics(*_constant(network, z, labels))["loss"] for z in grid]))
        low, high = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    return np.full(network.outputs, (low + high) / 2)


def scores_of(network: Network, data: Dataset, class_weight: Any = None) -> dict[str, float]:
    """The constant is the best for the training rows, if the model knows it, or else for these."""
    data = fitting(network, data)
    found, labels = _metrics(network, data, class_weight), data.labels()
    constant = (network.recipe or {}).get("constant")
    if constant is None:
        y, *weights = labels.take(labels.order("constant"), 0, min(len(labels), 16 * _SAMPLE_ROWS))
        constant = best_constant(network, y, weights[0].ravel() if weights else None)
    baseline = _metrics(*_constant(network, constant, labels), class_weight)
    return found | {f"baseline_{name}": value for name, value in baseline.items()}


@contextmanager
def labelled(network: Network, table: Any, reading: Mapping[str, Any]) -> Iterator[Dataset]:
    """A table's rows that have a target, with the model's weight column if the table has it."""
    if isinstance(table, Dataset) or is_dataset(table):
        yield table if isinstance(table, Dataset) else Dataset.open(table)
        return
    encoder = encoder_of(network)
    if weight := encoder.encoding.get("weight"):
        options = options_like(encoder.encoding["reading"], reading)
        weight = (
            weight if all(s.names.places(weight) for s in encoder.open(table, options)) else None
        )
    chunks = labelled_chunks(encoder, table, reading, {"rows_without_target": 0}, weight)
    with scratch_folder(tempfile.gettempdir()) as folder:
        write_folder(folder, chunks, encoding=network.encoding, cells=has_cells(network))
        yield Dataset.open(folder)


def evaluate_table(
    network: Network, table: Any, class_weight: Any, reading: Mapping[str, Any]
) -> dict[str, float]:
    with labelled(network, table, reading) as data:
        return scores_of(network, data, class_weight)
