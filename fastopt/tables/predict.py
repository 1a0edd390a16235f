"""What `MLP.predict` and `predict_proba` do when they are given a table."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from fastopt.models.mlp import MLP, network_of
from fastopt.tables.apply import feature_chunks


def over_table(
    model: MLP, method: Callable[[Any], np.ndarray], tables: Any, reading: Mapping[str, Any]
) -> np.ndarray:
    chunks = feature_chunks(model.encoding or {}, tables, reading)
    return np.concatenate(list(map(method, chain([np.empty((0, model.sizes[0]))], chunks))))


def predict_table(model: MLP, tables: Any, reading: Mapping[str, Any]) -> np.ndarray:
    """With the table's own labels, if the model has an output for each."""
    predictions, classes = (
        over_table(model, model.predict, tables, reading),
        model.encoding["target"]["classes"],
    )
    return np.array(classes)[predictions] if 0 < len(classes) == classes_of(model) else predictions


def classes_of(model: MLP) -> int:
    """How many a row's one label is chosen from, or 0 if the model predicts anything else."""
    network = network_of(model)
    return network.task.classes(network.outputs)
