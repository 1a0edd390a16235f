"""`fit`: its arguments, and the setting up of a run."""

import os
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from fastopt.data.dataset import Dataset
from fastopt.data.loader import Loader
from fastopt.models import checks
from fastopt.models.mlp import MLP, network_of
from fastopt.models.weighting import weigh
from fastopt.optim.optimizer import Optimizer
from fastopt.support.ranges import NON_NEGATIVE, whole
from fastopt.support.team import ALONE, Team
from fastopt.train import ranks
from fastopt.train.checkpoint import Checkpoint
from fastopt.train.history import History
from fastopt.train.ranks.agreement import agree
from fastopt.train.run import Run, positions_in
from fastopt.train.trainer import Trainer


def fit(
    model: MLP,
    optimizer: Optimizer,
    loader: Loader,
    epochs: int = 1,
    *,
    validation: Dataset | None = None,
    progress: bool | None = None,
    standardize: bool = False,
    class_weight: Any = None,
    patience: int | None = None,
    callback: Callable[[History], Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30.0,
    sync_every: int | None = None,
) -> History:
    """Train a model, and return the history.

    A `DataError` or `DivergenceError` puts the model, optimizer and loader back to where they stood
    at the start of the epoch. With large embeddings, every row is checked first instead, and a
    `DivergenceError` leaves them where they got to.

    Args:
        model: It is changed in place.
        optimizer: Made from `model.params`. Parameters left out of it stay frozen.
        loader: Of (X, y) or (X, y, sample weights), and any ids.
        epochs: How many more. Five fits of one epoch equal one fit of five.
        validation: A dataset that is measured after each epoch.
        progress: Show a bar. By default, only on a terminal.
        standardize: Measure each feature's mean and spread, in float64, and store them in the
            model, unless it already has them.
        class_weight: "balanced", a weight for each class, or a dict of them. It weighs the losses,
            not the metrics.
        patience: Stop after so many epochs with no lower validation loss, and restore the best
            weights.
        callback: Called with the history after each epoch. It may set `optimizer.lr`, and a true
            result stops training.
        checkpoint: A file from which the same call, repeated, finishes an interrupted one.
        checkpoint_seconds: How often that is written, beside on Ctrl-C and at the end.
        sync_every: With several ranks, after how many batches they average their weights. 1 gives
            the result of one process with the joint batch. By default it follows the costs.
    """
    with (team := _team_for(loader)).together():
        _check_arguments(model, optimizer, loader, validation, patience)
        epochs, network = whole("epochs", epochs, 0), network_of(model)
        if sync_every is not None:
            sync_every = whole("sync_every", sync_every, 1)
        run = Run(network, optimizer, loader, team, sync_every)
        options = {"standardize": bool(standardize), "patience": patience and int(patience)}
        if team.size > 1:
            calls = {"number of epochs": epochs, "use of a checkpoint": checkpoint is not None}
            agree(run, validation, options | calls | {"class_weight": repr(class_weight)})
        weighting = weigh(loader.dataset, network.loss, network.outputs, class_weight, team)
        model.encoding = model.encoding or loader.dataset.encoding
        trainer = Trainer(run, weighting, validation, patience, callback)
        if checkpoint is not None:
            trainer.interval = NON_NEGATIVE.check("checkpoint_seconds", checkpoint_seconds)
            table = None if weighting.classes is None else weighting.classes.tolist()
            call = {"class_weight": table} | options
            trainer.checkpoint = Checkpoint(checkpoint, run, validation, call, callback)
            trainer.checkpoint.resume(epochs)
        hidden = True if not team.leads else None if progress is None else not progress
        counts = {"total": epochs * run.rows, "initial": len(run.history.loss) * run.rows}
        with tqdm(**counts, unit=" rows", unit_scale=True, disable=hidden) as bar:  # type: ignore[call-overload]
            try:
                with trainer.interrupts:
                    trainer.train(epochs, standardize, bar)
            finally:
                if trainer.checkpoint:
                    trainer.checkpoint.leave()
    return run.history


def _team_for(loader: Any) -> Team:
    if not isinstance(loader, Loader) or loader.world_size == 1:
        return ALONE
    if (team := ranks.join()).size == 1:
        raise ValueError(
            f"this loader holds only 1/{loader.world_size} of the rows, and there are no other "
            "ranks: launch the program with torchrun, or make the loader with world_size=1"
        )
    return team


def _check_arguments(
    model: Any, optimizer: Any, loader: Any, validation: Any, patience: Any
) -> None:
    for value, kind in ((model, MLP), (optimizer, Optimizer), (loader, Loader)):
        if not isinstance(value, kind):
            raise TypeError(f"expected a fastopt.{kind.__name__}, got {type(value).__name__}")
    if loader.on_gpu:
        raise ValueError("fit runs on the CPU: make the loader with no device")
    positions_in(network := network_of(model), optimizer)
    if network.recipe and not all(
        each.is_prepared for each in (loader.dataset, validation) if each
    ):
        raise ValueError("this model makes its own features: carry on with fit_table(init=model)")
    checks.fitting(network, loader.dataset)
    if not len(loader):
        raise ValueError(f"drop_last leaves no batch of {loader.batch_size} rows to train on")
    if validation is not None:
        checks.fitting(network, validation)
        encodings = loader.dataset.encoding, validation.encoding
        if all(encodings) and len({encoding["id"] for encoding in encodings}) > 1:
            raise ValueError("convert the validation table with like=, to encode it as the other")
    if patience is not None:
        whole("patience", patience, 1)
        if validation is None:
            raise ValueError("patience needs validation data")
