"""What `MLP.predict` and `predict_proba` do when they are given a table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models import evaluation
from fastopt.models.checks import fitting
from fastopt.models.network import Network
from fastopt.tables.encode.drift import Drift
from fastopt.tables.prepare import encoder_of, from_stored
from fastopt.tables.records import MOST_ROWS, Records, Unusual, as_table


def _rows_of(table: Any) -> list[Any] | None:
    """As dicts, if that is what they are or if there are few."""
    if hasattr(table, "to_dict") and getattr(table, "ndim", 2) == 1:  # a row of a pandas frame
        return [table.to_dict()]
    if isinstance(table, Mapping):
        if not isinstance(next(iter(table.values()), None), list | tuple | np.ndarray):
            return [table]
    elif isinstance(table, list | tuple):
        return list(table) if not table or isinstance(table[0], Mapping) else None
    elif 0 < getattr(table, "shape", (0,))[0] <= MOST_ROWS and len(set(table.columns)) == len(
        table.columns
    ):
        if hasattr(table, "to_dicts"):
            return table.to_dicts()
        if hasattr(table, "iloc"):
            names = list(map(str, table.columns))
            return [dict(zip(names, row, strict=True)) for row in table.to_numpy(object).tolist()]
    return None


def _cells(network: Network, table: Any, reading: Mapping[str, Any]) -> Iterator[np.ndarray]:
    encoder, rows = encoder_of(network), _rows_of(table)
    if rows == []:
        return iter(())
    is_frame = hasattr(table, "columns")
    if rows and not reading and len(rows) <= MOST_ROWS:
        if network.helpers.get("records for") is not encoder:
            network.helpers |= {"records": Records(encoder), "records for": encoder}
        with suppress(Unusual, AttributeError):
            cells = network.helpers["records"].cells(rows)
            if is_frame:
                drift = Drift(encoder.known)
                drift.add(cells, {name: [row[name] for row in rows] for name in encoder.texts})
                drift.warn()
            return iter([cells])
    table = as_table(rows) if rows and not is_frame else table
    return (cells for cells, _ in encoder.batches(table, reading, warns=is_frame or not rows))


def ready(network: Network, cells: np.ndarray) -> Dataset:
    data = from_stored(network, encoder_of(network).stored(cells))
    return fitting(network, data, labelled=False, empty=True)


def _over(
    network: Network,
    work: Callable[[Network, Dataset], np.ndarray],
    table: Any,
    reading: Mapping[str, Any],
) -> np.ndarray:
    parts = [work(network, ready(network, cells)) for cells in _cells(network, table, reading)]
    parts = parts or [work(network, ready(network, np.empty((0, encoder_of(network).width), "f")))]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def table_probabilities(network: Network, table: Any, reading: Mapping[str, Any]) -> np.ndarray:
    return _over(network, evaluation.probabilities, table, reading)


def predict_table(network: Network, table: Any, reading: Mapping[str, Any]) -> np.ndarray:
    predictions, labels = _over(network, evaluation.predictions, table, reading), labels_of(network)
    return np.array(labels)[predictions] if labels else predictions


def labels_of(network: Network) -> list[Any]:
    """The table's own if the model has an output for each. None unless a row has one class."""
    count = network.task.classes(network.outputs)
    classes = network.encoding["target"]["classes"] if network.encoding else []
    return classes if len(classes) == count else list(range(count))
