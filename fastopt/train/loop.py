"""`fit`: epochs, validation, early stopping and checkpoints."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np
from tqdm import tqdm

from fastopt.data.blocks import compacted
from fastopt.data.dataset import Dataset
from fastopt.data.loader import Loader
from fastopt.data.mapping import FileChangedError
from fastopt.models import checks, stored
from fastopt.models.errors import DataError
from fastopt.models.evaluation import metrics_of
from fastopt.models.mlp import MLP, network_of
from fastopt.models.start import start_near_the_mean
from fastopt.models.weighting import Weighting, weigh
from fastopt.optim.optimizer import Optimizer
from fastopt.support.ranges import NON_NEGATIVE, whole
from fastopt.train.checkpoint import Checkpoint
from fastopt.train.epoch import train_epoch
from fastopt.train.errors import DivergenceError, diverged
from fastopt.train.history import History
from fastopt.train.interrupts import deferred_interrupt
from fastopt.train.run import Run, positions_in

_LARGEST_KEPT = 1 << 20  # bytes, of each initial array of a model with large tables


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
) -> History:
    """Train for `epochs` more epochs on a loader of (X, y) or (X, y, sample weights), and any ids.

    progress: show a bar; by default only on a terminal.
    standardize: scale features by their training mean and spread, unless the model already does.
    class_weight: "balanced", a weight for each class, or a dict of them.
    patience: stop after this many epochs with no lower validation loss; keep the best weights.
        If the optimizer has `ema`, its average is what is validated, and what is kept.
    callback: called with the history after each epoch; returning True stops training.
    checkpoint: a file from which the same call, repeated, finishes an interrupted one. It is
        written every `checkpoint_seconds`, on Ctrl-C and at the end.

    A DataError or DivergenceError puts the model, optimizer and loader back to where they stood
    at the start of the epoch. With large embeddings, every row is checked first instead, and a
    DivergenceError leaves them where they got to.
    """
    _check_arguments(model, optimizer, loader, validation, patience)
    epochs = whole("epochs", epochs, 0)
    network = network_of(model)
    weighting = weigh(loader.dataset, network.loss, network.outputs, class_weight)
    model.encoding = model.encoding or loader.dataset.encoding
    run = Run(network, optimizer, loader)
    held_out = compacted(validation) if validation and loader.shuffle == "blocks" else validation
    trainer = _Trainer(run, weighting, held_out, patience, callback)
    if checkpoint is not None:
        trainer.interval = NON_NEGATIVE.check("checkpoint_seconds", checkpoint_seconds)
        table = None if weighting.classes is None else weighting.classes.tolist()
        options = {"class_weight": table, "standardize": bool(standardize), "patience": patience}
        trainer.checkpoint = Checkpoint(checkpoint, run, validation, options, callback)
        trainer.checkpoint.resume(epochs)
    hidden = None if progress is None else not progress
    done = len(run.history.loss) * loader.rows
    with tqdm(
        total=epochs * loader.rows, initial=done, unit=" rows", unit_scale=True, disable=hidden
    ) as bar:
        try:
            trainer.train(epochs, standardize, bar)
        finally:
            if trainer.checkpoint:
                trainer.checkpoint.leave()
    return run.history


def _check_arguments(
    model: Any, optimizer: Any, loader: Any, validation: Any, patience: Any
) -> None:
    for value, kind in ((model, MLP), (optimizer, Optimizer), (loader, Loader)):
        if not isinstance(value, kind):
            raise TypeError(f"expected a fastopt.{kind.__name__}, got {type(value).__name__}")
    if loader.on_gpu:
        raise ValueError("fit runs on the CPU: make the loader with no device")
    if loader.world_size > 1:
        raise ValueError(
            f"fit trains in one process, and this loader holds only 1/{loader.world_size} of the "
            "rows: make it with world_size=1, or train with fastopt.torch"
        )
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


@contextmanager
def _in_validation_data() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"in the validation data, {error}") from None


class _Trainer:
    def __init__(
        self,
        run: Run,
        weighting: Weighting,
        validation: Dataset | None,
        patience: int | None,
        callback: Callable[[History], Any] | None,
    ) -> None:
        self.run, self.weighting, self.patience, self.callback = run, weighting, patience, callback
        self.validation = validation
        if validation is not None:
            loss, outputs = run.network.loss, run.network.outputs
            self.validation_weighting = weigh(validation, loss, outputs, weighting.classes)
        self.checkpoint: Checkpoint | None = None
        self.interval, self.saved_at = 0.0, -np.inf

    def train(self, epochs: int, standardize: bool, bar: Any) -> None:
        run = self.run
        if run.has_large_tables and len(run.history.loss) < epochs:
            checks.check_every_row(run.network, run.loader.dataset)
            if self.validation is not None:
                with _in_validation_data():
                    checks.check_every_row(run.network, self.validation)
        while len(run.history.loss) < epochs and not run.history.stopped_early:
            snapshot = None if run.has_large_tables else run.snapshot()
            try:
                self._prepare(standardize)
                self._save_if_due()  # first of all, so that a bad path fails before any training
                if not run.progress.trained:
                    self._train_epoch(bar)
                self._end_epoch(bar)
            except (DataError, DivergenceError, FileChangedError):
                if snapshot:
                    run.roll_back(snapshot)
                raise
        if run.progress.best:
            run.progress.last = stored.learnt_of(run.network, copied=True)
            stored.restore(run.network, run.progress.best)
        if self.checkpoint:
            self.checkpoint.save(finished=True)

    def _prepare(self, standardize: bool) -> None:
        """Take from the data what the model still lacks."""
        run, network, data = self.run, self.run.network, self.run.loader.dataset
        if standardize and network.scaling is None:
            checks.standardize(network, data)
        if not run.progress.initial:
            checks.choose_knots(network, data)
            start_near_the_mean(network, data, set(map(id, run.optimizer.params)))
            largest = _LARGEST_KEPT if run.has_large_tables else np.inf
            run.progress.initial = stored.learnt_of(network, True, largest)

    def _save_if_due(self, force: bool = False) -> None:
        if self.checkpoint and (force or time.monotonic() - self.saved_at >= self.interval):
            self.checkpoint.save()
            self.saved_at = time.monotonic()

    def _train_epoch(self, bar: Any) -> None:
        before = len(self.run.history.loss) * self.run.loader.rows
        calls: Any = train_epoch(self.run, self.weighting)
        with deferred_interrupt() as pressed, closing(calls):
            for rows in calls:
                bar.update(before + rows - bar.n)
                interrupted = bool(pressed)
                self._save_if_due(force=interrupted)
                if interrupted:
                    break

    def _judged_weights(self) -> Any:
        return self.run.optimizer.averaged() if self.run.optimizer.averages else nullcontext()

    def _validate(self) -> dict[str, float]:
        run = self.run
        try:
            if not (run.has_large_tables or run.network.is_finite()):
                raise FloatingPointError("the weights are not finite")
            if self.validation is None:
                return {}
            with _in_validation_data(), self._judged_weights():
                return metrics_of(run.network, self.validation, self.validation_weighting)
        except FloatingPointError as error:
            raise diverged(run.optimizer.steps, str(error), run.optimizer.lr) from None
        except KeyboardInterrupt:
            self._save_if_due(force=True)
            raise

    def _end_epoch(self, bar: Any) -> None:
        history, progress = self.run.history, self.run.progress
        metrics = self._validate()
        rows, progress.rows_before = self.run.loader.rows - progress.rows_before, 0
        history.loss.append(progress.loss_sum / rows * self.run.network.loss_unit)
        history.lr.append(progress.lr or 0.0)
        history.seconds.append(progress.seconds)
        for name, value in metrics.items():
            history.validation.setdefault(name, []).append(value)
        progress.loss_sum, progress.seconds, progress.lr, progress.trained = 0.0, 0.0, None, False
        if not bar.disable:
            shown = {"loss": history.loss[-1]} | {f"val_{k}": v for k, v in metrics.items()}
            bar.set_postfix({name: f"{value:.4f}" for name, value in shown.items()}, refresh=False)
        if self.patience is not None:
            stale = len(history.loss) - 1 - (history.best_epoch or 0)
            if not stale:
                with self._judged_weights():
                    progress.best = stored.learnt_of(self.run.network, copied=True)
            history.stopped_early = stale >= self.patience
        if self.callback:
            # A callback cut short could leave a rate unset, which no resumed run would set.
            with deferred_interrupt() if self.checkpoint else nullcontext() as pressed:
                history.stopped_early = bool(self.callback(history)) or history.stopped_early
                progress.rows_before = self.run.loader.settle()  # it may have used the loader
                if pressed:
                    self._save_if_due(force=True)
