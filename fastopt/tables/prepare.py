"""From stored rows to the inputs of a model."""

from collections.abc import Sequence

import numpy as np

from fastopt.data._gather import Source
from fastopt.data.dataset import Dataset, through
from fastopt.data.program import results
from fastopt.models.network import Network
from fastopt.tables.apply import Encoder
from fastopt.tables.features.fitting import VERSION
from fastopt.tables.features.inputs import Inputs, needed_columns
from fastopt.tables.features.quantities import Layout


def has_cells(network: Network) -> bool:
    return "cells" in (network.encoding or {})


def inputs_of(network: Network) -> Inputs:
    assert network.recipe
    if "inputs" not in network.helpers:
        if (features := network.recipe["features"])["version"] > VERSION:
            raise ValueError("this model's features need a newer fastopt")
        layout = Layout(network.encoding, network.recipe["width"])
        network.helpers["inputs"] = Inputs(features, layout)
    return network.helpers["inputs"]


def encoder_of(network: Network) -> Encoder:
    if not network.encoding:
        raise TypeError("this model was not trained on a table: give it a Dataset")
    encoder = network.helpers.get("encoder")
    if encoder is None or encoder.encoding is not network.encoding:
        recipe = network.recipe if has_cells(network) else None
        encoder = Encoder(network.encoding, needed_columns(recipe["features"]) if recipe else None)
        network.helpers["encoder"] = encoder
    return encoder


def read_through(inputs: Inputs, stored: Dataset, labels: Sequence[Source]) -> Dataset:
    """Nothing is worked out until it is read."""
    ids = [through(stored.sources[0], inputs.ids, "d")] if inputs.ids else []
    data = stored.with_sources([through(stored.sources[0], inputs.X), *labels, *ids], bool(ids))
    data.is_prepared = True
    return data


def prepared(network: Network, data: Dataset) -> Dataset:
    """For a model that makes its own features."""
    assert network.recipe
    if has_cells(network) and not data.has_cells:
        raise TypeError(
            "this model makes its own features: give it a table, or convert(..., like=model)"
        )
    stored = data.stored() if has_cells(network) else data
    check_plain(stored)
    if (width := int(np.prod(stored.sources[0].shape))) != network.recipe["width"]:
        raise ValueError(
            f"the features have {width} columns; the model needs {network.recipe['width']}"
        )
    return read_through(inputs_of(network), stored, stored.sources[1:])


def check_plain(stored: Dataset) -> None:
    if stored.is_sparse or stored.has_ids or stored.sources[0].program:
        raise TypeError(f"expected plain arrays with no ids, got {stored}")


def from_stored(network: Network, stored: np.ndarray, *labels: np.ndarray) -> Dataset:
    """Rows as the model's own dataset would hold them, made ready for it."""
    ids = None
    if network.recipe:
        inputs = inputs_of(network)
        X = results(inputs.X, stored, dtype="f")
        ids = inputs.ids and results(inputs.ids, stored).astype(np.int32)
    else:
        X = (
            results(encoder_of(network).expansion, stored, dtype="f")
            if has_cells(network)
            else stored
        )
    data = Dataset(X, *labels, ids=ids)
    data.is_prepared = True
    return data
