"""A network's layers and outputs as ONNX nodes."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt.models.activation import Activation
from fastopt.models.dense import Dense
from fastopt.models.embedding import Embedding
from fastopt.models.input_scale import InputScale
from fastopt.models.network import Network
from fastopt.models.numeric_embedding import ROLE, NumericEmbedding
from fastopt.models.workspace import Bound
from fastopt.support.atomic import replacing
from fastopt.tables.export.encoding import cells_from_columns, results
from fastopt.tables.export.graph import Graph
from fastopt.tables.predict import labels_of
from fastopt.tables.prepare import encoder_of, has_cells, inputs_of


def _gelu(g: Graph, z: str, real: Any) -> str:
    erf = g("Erf", g.cast(g("Mul", z, real(math.sqrt(0.5))), np.float32))  # it has no float64 form
    return g("Mul", g("Mul", z, real(0.5)), g("Add", g.cast(erf, real), real(1)))


_ACTIVATIONS: dict[str, Callable[[Graph, str, Any], str]] = {
    "identity": lambda g, z, real: z,
    "relu": lambda g, z, real: g("Max", z, real(0)),
    "tanh": lambda g, z, real: g("Tanh", z),
    "logistic": lambda g, z, real: g("Sigmoid", z),
    "silu": lambda g, z, real: g("Mul", z, g("Sigmoid", z)),
    "gelu": _gelu,
}
_LINKS = {"poisson": "Exp", "gamma": "Exp", "logistic": "Sigmoid", "softmax": "Softmax"}


def _inputs(g: Graph, network: Network) -> tuple[str, list[str]]:
    """The features as a float64 matrix, and each field of the ids."""
    fields, columns = len(network.architecture.embeddings), []
    if network.encoding:
        encoder = encoder_of(network)
        cells = cells_from_columns(g, encoder)
        if not (network.recipe and has_cells(network)):
            columns = results(g, encoder.expansion, cells)
            cells = {at: g.cast(g.cast(each, np.float32), float) for at, each in enumerate(columns)}
    elif network.recipe:
        X = g.input("X", float, width := network.recipe["width"])
        cells = {at: g("Gather", X, np.array(at), axis=1) for at in range(width)}
    else:
        X, ids = g.input("X", float, network.inputs), fields and g.input("ids", np.int64, fields)
        return X, [g("Gather", ids, np.array(at), axis=1) for at in range(fields)]
    if network.recipe:
        programs = inputs_of(network)
        columns, found = (
            results(g, programs.X, cells),
            programs.ids and results(g, programs.ids, cells),
        )
    elif fields:
        raise ValueError("this model needs ids that its table's encoding does not give")
    X = g("Concat", *map(g.column, columns), axis=1)
    return X, [g.cast(each, np.int64) for each in (found or ())] if network.recipe else []


def _pieces(g: Graph, network: Network, raw: str) -> str:
    """(columns, rows, pieces): how much of each piece lies below each value."""
    if (knots := network.knots) is None:
        raise ValueError("numeric embeddings need knots from data: first call fit")
    with np.errstate(invalid="ignore"):
        used, factors = np.isfinite(knots[:, 1:]), 1 / np.diff(knots)
    lows, factors = (np.where(used, each, 0)[:, None] for each in (knots[:, :-1], factors))
    first = g("Gather", raw, np.arange(len(knots)), axis=1)
    values = g("Unsqueeze", g("Transpose", first), np.array([2]))
    return g.cast(
        g("Max", g("Min", g("Mul", g("Sub", values, lows), factors), 1), 0), network.dtype
    )


def _scores(
    g: Graph, network: Network, layers: list[Bound], x: str, ids: list[str], pieces: str
) -> str:
    real, beside = network.dtype.type, list[str]()
    for layer, params in layers:
        if isinstance(layer, InputScale):
            x = g("Mul", x, params["scales"])
        elif isinstance(layer, NumericEmbedding):
            by_row = g("Transpose", g("MatMul", pieces, params[ROLE]), perm=[1, 0, 2])
            beside.append(g("Flatten", by_row))
        elif isinstance(layer, Embedding):
            beside.append(g("Gather", params["embeddings"], ids[layer.field]))
        elif isinstance(layer, Dense):
            x, beside = g("Concat", x, *beside, axis=1) if beside else x, []
            x = g("Add", g("MatMul", x, params["weights"]), params["biases"])
            x = _ACTIVATIONS["relu"](g, x, real) if layer.rectifies else x
        elif isinstance(layer, Activation):
            x = _ACTIVATIONS[layer.name](g, x, real)
    return x


def _outputs(g: Graph, network: Network, z: str) -> None:
    real, outputs = network.dtype.type, network.outputs
    linked = g(_LINKS[network.loss.name], z) if network.loss.has_link else z
    if labels := labels_of(network):
        best = (
            g("ArgMax", z, axis=1, keepdims=0)
            if outputs > 1
            else g("Squeeze", g.cast(g("Greater", z, real(0)), np.int64), np.array([1]))
        )
        table = np.array(labels, object if isinstance(labels[0], str) else None)
        g.output("prediction", g("Gather", table, best), table.dtype)
        if network.loss.has_link:
            both = linked if outputs > 1 else g("Concat", g("Sub", real(1), linked), linked, axis=1)
            g.output("probabilities", both, real, len(labels))
    elif network.task.has_labels:
        g.output("prediction", g.cast(g("Greater", z, real(0)), np.int64), np.int64, outputs)
        g.output("probabilities", linked, real, outputs)
    else:
        if scaling := network.target_scaling:
            linked = g("Add", g("Mul", linked, real(scaling.spread)), real(scaling.center))
        if bounds := network.recipe and network.recipe["bounds"]:
            linked = g("Min", g("Max", linked, real(bounds[0])), real(bounds[1]))
        shape = [outputs] * (outputs > 1)
        g.output(
            "prediction", linked if shape else g("Squeeze", linked, np.array([1])), real, *shape
        )


def export(network: Network, path: str | os.PathLike[str]) -> None:
    for what, own in network.architecture.own.items():
        if what == "activation" or network.loss.has_link:
            raise ValueError(f"the {what} {own.name} is your own code, which ONNX cannot hold")
    columns = encoder_of(network).columns if network.encoding else []
    g = Graph(["X", "ids", *(column["name"] for column in columns)])
    raw, ids = _inputs(g, network)
    x = g("Div", g("Sub", raw, network.scaling[0]), network.scaling[1]) if network.scaling else raw
    x, pieces = (
        g.cast(x, network.dtype),
        network.architecture.numeric_embeddings and _pieces(g, network, raw),
    )
    scores = [_scores(g, network, layers, x, ids, pieces or "") for layers in network.members]
    total = scores[0]
    for each in scores[1:]:
        total = g("Add", total, each)
    _outputs(g, network, g("Div", total, network.dtype.type(len(scores))))
    with replacing(path) as file:
        file.write(g.serialised())
