"""Tells why a batch's loss or gradient was refused: a bad row, an outlier, or training itself."""

import math

from fastopt.data._order import Order
from fastopt.models._engine import Engine
from fastopt.models.checks import find_bad_row
from fastopt.models.errors import DataError
from fastopt.models.network import Network
from fastopt.models.stored import restore
from fastopt.models.weighting import Weighting
from fastopt.train.errors import diverged
from fastopt.train.run import Run

BLOW_UP = 1e6  # a loss this many times that of the initial weights has diverged


def first_ceiling(loss: float) -> float:
    return BLOW_UP * max(abs(loss), 1.0)


def _initial_engine(run: Run, order: Order, weighting: Weighting, rows: int) -> Engine:
    initial = Network(run.network.architecture)
    initial.target_scaling = run.network.target_scaling
    restore(initial, run.progress.initial, partly=True)
    return initial.engine(run.loader.dataset, order, weighting, rows)


def _refuse_undefined(run: Run, order: Order, weighting: Weighting, positions: range) -> None:
    """Training is not to blame for a row on which a user's loss fails with the initial weights."""
    with _initial_engine(run, order, weighting, 1) as engine:
        for position in positions:
            loss, finite = engine.gradient(position, 1, 1.0)
            if not (finite and math.isfinite(loss)):
                raise DataError(
                    f"the {run.network.loss.name} loss or its slope is not finite at row "
                    f"{order.rows(position, 1)[0]}, even with the initial weights"
                )


def examine(
    run: Run,
    order: Order,
    weighting: Weighting,
    positions: range,
    loss: float,
    finite: bool,
    lr: float,
) -> float:
    """Raise for a refused batch, or return a higher ceiling if its rows are only outliers.

    `finite` is whether its gradient is.
    """
    network, loader = run.network, run.loader
    find_bad_row(network, loader.dataset, order, positions)
    symptom = f"the loss is {loss * network.loss_unit:.3g}"
    if "loss" in network.architecture.own and not (math.isfinite(loss) and finite):
        _refuse_undefined(run, order, weighting, positions)
    if math.isfinite(loss) and not finite:
        symptom = "the gradient is not finite"
    elif math.isfinite(loss) and network.loss.links_to_amounts:
        return loss  # through exp, one odd row can cost this much, and training recovers
    elif math.isfinite(loss):
        with _initial_engine(run, order, weighting, len(positions)) as engine:
            loss_sum, _ = engine.gradient(positions.start, len(positions), 0.0)
        ceiling = BLOW_UP * abs(loss_sum) / (len(positions) * network.unit_weight(weighting))
        if loss <= ceiling:
            return ceiling
    raise diverged(run.optimizer.steps + 1, symptom, lr)
