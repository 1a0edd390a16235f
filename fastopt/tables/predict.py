"""What `MLP.predict` and `predict_proba` do when they are given a table."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from fastopt.models.mlp import MLP
from fastopt.tables.apply import feature_chunks


def over_table(
    model: MLP, method: Callable[[Any], np.ndarray], tables: Any, reading: Mapping[str, Any]
) -> np.ndarray:
    chunks = feature_chunks(model.encoding or {}, tables, reading)
    return np.concatenate(list(map(method, chain([np.empty((0, model.sizes[0]))], chunks))))
