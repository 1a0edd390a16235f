"""A network's predictions, metrics and gradient on data that `checks.fitting` has passed."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.auc import Auc
from fastopt.models.checks import explain
from fastopt.models.network import Network
from fastopt.models.weighting import Weighting
from fastopt.support.team import ALONE, Team

_CHUNK_VALUES = 1 << 18


def _outputs(
    network: Network, data: Dataset, linked: bool, weighting: Weighting | None = None
) -> Iterator[tuple[slice, np.ndarray, float]]:
    """Each chunk's rows, their scores or what the link makes of those, and their summed loss."""
    total, order, size = len(data), data.order(), _CHUNK_VALUES // network.outputs + 1
    with network.engine(data, order, weighting) as engine:
        for start in range(0, total, size):
            stop = min(start + size, total)
            values = np.empty((stop - start, network.outputs), network.dtype)
            with data.reading(total, start):
                loss_sum = engine.forward(start, values, linked)
            data.check_files()
            if scaling := network.target_scaling:
                values[...] = values * scaling.spread + scaling.center
            if bounds := network.recipe and network.recipe.get("bounds"):
                values.clip(*bounds, out=values)
            if not math.isfinite(loss_sum):
                explain(network, data, order, range(start, stop))
            yield slice(start, stop), values, loss_sum


def predictions(network: Network, data: Dataset) -> np.ndarray:
    task = network.task
    out = np.empty((len(data), network.targets), np.int64 if task.has_labels else network.dtype)
    for rows, values, _ in _outputs(network, data, network.loss.links_to_amounts):
        out[rows] = task.decide(values)
    return out[:, 0] if network.targets == 1 else out


def probabilities(network: Network, data: Dataset) -> np.ndarray:
    outputs = network.outputs
    out = np.empty((len(data), max(outputs, 2)), network.dtype)
    for rows, values, _ in _outputs(network, data, linked=True):
        out[rows, -outputs:] = values
        if outputs == 1:
            np.subtract(1, values[:, 0], out=out[rows, 0])
    return out


def metrics_of(
    network: Network,
    data: Dataset,
    weighting: Weighting,
    precision: bool = False,
    team: Team = ALONE,
) -> dict[str, float]:
    """Of the rows of all ranks. `data` has this rank's."""
    count, total = team.total(len(data)), 0.0
    metrics = network.task.metrics(count, network.outputs)
    labels = data.labels()
    for rows, values, loss_sum in _outputs(network, data, network.loss.links_to_amounts, weighting):
        y, *given = labels[rows]
        weights = given[0].ravel().astype(np.float64) if given else None
        for metric in metrics:
            metric.add(values, y.reshape(len(y), -1), weights)
        total += loss_sum * network.loss_unit
    if team.size > 1:
        totals, *tallies = zip(*team.gather([total, *(m.tally() for m in metrics)]), strict=True)
        total = sum(totals)
        for metric, each in zip(metrics, tallies, strict=True):
            metric.pool(each)
    loss = total / (count * weighting.mean * network.targets)
    found = {"loss": loss} | {metric.name: metric.result() for metric in metrics}
    if precision and isinstance(metrics[-1], Auc):
        found["average_precision"] = metrics[-1].average_precision()
    return found


def loss_and_gradient(
    network: Network, data: Dataset, weighting: Weighting, step: int = -1
) -> tuple[float, list[Any]]:
    order, scale = data.order(), network.loss_unit / (len(data) * network.unit_weight(weighting))
    with network.engine(data, order, weighting, len(data)) as engine:
        loss_sum, finite = engine.gradient(0, len(data), scale, step)
        grads = [grad.copy() for grad in engine.workspace.grads]
    data.check_files()
    if not (finite and math.isfinite(loss_sum)):
        explain(network, data, order, range(len(data)))
    return loss_sum * scale, grads
