"""One epoch of training, in compiled calls of a few hundredths of a second."""

import math
import time
from collections.abc import Iterator

import numpy as np

from fastopt.data._order import Order
from fastopt.models._engine import Engine
from fastopt.models.checks import find_bad_row
from fastopt.models.errors import DataError
from fastopt.models.network import Network
from fastopt.models.stored import restore
from fastopt.models.weighting import Weighting
from fastopt.train._stepper import Stepper
from fastopt.train.errors import diverged
from fastopt.train.run import Run, positions_in

BLOW_UP = 1e6  # a loss this many times that of the initial weights has diverged
_MOST_STEPS = 8192


def train_epoch(run: Run, weighting: Weighting) -> Iterator[int]:
    """Yields the rows done so far, each time with the whole run in a state that can be saved."""
    network, optimizer, loader, progress = run.network, run.optimizer, run.loader, run.progress
    cursor, order = loader.begin_epoch()
    data, rate_log = loader.dataset, run.rate_log
    reading = data.reading(len(data), None if loader.shuffle else 0)
    engine = network.engine(data, order, weighting, min(loader.batch_size, loader.rows))
    with engine, optimizer.lock, reading:
        grads = engine.workspace.grads
        table = optimizer.worklist(
            [[grads[at] for at in g] for g in positions_in(network, optimizer)]
        )
        if optimizer.clip:
            optimizer.clip.attach(table)
        unit, place = network.unit_weight(weighting), (cursor.batch, optimizer.steps)
        stepper = Stepper(engine, table, loader.rows, loader.batch_size, *place, unit)
        stepper.loss_sum, stepper.ceiling = progress.loss_sum, progress.ceiling or math.inf
        count = 256 if progress.ceiling else 1
        while cursor.batch < len(loader):
            began = time.perf_counter()
            if rate_log:
                rate_log.notice()
            rates = optimizer.rates(min(count, len(loader) - cursor.batch))
            losses = np.empty(len(rates))
            steps = stepper.advance(rates, losses)
            data.check_files()
            if rate_log:
                rate_log.add(rates[:steps])
            # Ask a schedule for little more than the next call will use.
            count = min(4 * steps + 16, _MOST_STEPS)
            optimizer.steps += steps
            cursor.batch = stepper.batch
            run.history.add_steps(
                losses[:steps] * network.loss_unit if network.target_scaling else losses[:steps]
            )
            if progress.lr is None:
                progress.lr = float(rates[0, 0])
            if steps and not progress.ceiling:
                progress.ceiling = BLOW_UP * max(abs(float(losses[0])), 1.0)
            if stepper.refused:
                progress.ceiling = _examine(run, order, stepper, weighting, rates[steps].max())
            stepper.ceiling, progress.loss_sum = progress.ceiling or math.inf, stepper.loss_sum
            progress.seconds += time.perf_counter() - began
            progress.trained = cursor.batch == len(loader)
            yield stepper.rows_done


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


def _examine(run: Run, order: Order, stepper: Stepper, weighting: Weighting, lr: float) -> float:
    """Raise for a refused batch, or return a higher ceiling if its rows are only outliers."""
    network, loader, loss = run.network, run.loader, stepper.refused_loss
    start = stepper.batch * loader.batch_size
    positions = range(start, min(start + loader.batch_size, loader.rows))
    find_bad_row(network, loader.dataset, order, positions)
    symptom = f"the loss is {loss * network.loss_unit:.3g}"
    if "loss" in network.architecture.own and not (math.isfinite(loss) and stepper.gradient_finite):
        _refuse_undefined(run, order, weighting, positions)
    if math.isfinite(loss) and not stepper.gradient_finite:
        symptom = "the gradient is not finite"
    elif math.isfinite(loss) and network.loss.links_to_amounts:
        return loss  # through exp, one odd row can cost this much, and training recovers
    elif math.isfinite(loss):
        with _initial_engine(run, order, weighting, len(positions)) as engine:
            loss_sum, _ = engine.gradient(start, len(positions), 0.0)
        ceiling = BLOW_UP * abs(loss_sum) / (len(positions) * network.unit_weight(weighting))
        if loss <= ceiling:
            return ceiling
    raise diverged(run.optimizer.steps + 1, symptom, lr)
