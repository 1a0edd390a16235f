"""The epochs of `fit`, with validation, early stopping and checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np

from fastopt.data.blocks import share_of
from fastopt.data.dataset import Dataset
from fastopt.data.mapping import FileChangedError
from fastopt.models import checks, stored
from fastopt.models.errors import DataError
from fastopt.models.evaluation import metrics_of
from fastopt.models.start import start_near_the_mean
from fastopt.models.weighting import Weighting, weigh
from fastopt.train.checkpoint import Checkpoint
from fastopt.train.epoch import OwnSteps
from fastopt.train.errors import DivergenceError, diverged
from fastopt.train.history import History
from fastopt.train.interrupts import Interrupts
from fastopt.train.ranks.agreement import insist_on, weights_and_rates
from fastopt.train.run import Run

_LARGEST_KEPT = 1 << 20  # bytes, of each initial array of a model with large tables


def _steps_for(run: Run) -> Any:
    team: Any = run.team
    if team.size == 1:
        return OwnSteps(run)
    from fastopt.train.ranks.exact import ExactSteps
    from fastopt.train.ranks.local import LocalSteps

    return (ExactSteps if run.sync_every == 1 else LocalSteps)(run, team)


@contextmanager
def _in_validation_data() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"in the validation data, {error}") from None


class Trainer:
    def __init__(
        self,
        run: Run,
        weighting: Weighting,
        validation: Dataset | None,
        patience: int | None,
        callback: Callable[[History], Any] | None,
    ) -> None:
        self.run, self.weighting, self.patience, self.callback = run, weighting, patience, callback
        self.validation = None  # this rank's rows
        if validation is not None:
            loss, outputs = run.network.loss, run.network.outputs
            self.validation = share_of(validation, run.team, run.loader.shuffle == "blocks")
            self.validation_weighting = weigh(
                validation, loss, outputs, weighting.classes, run.team
            )
        self._has_callbacks = any(run.team.gather(callback is not None))
        self._steps: Any = None
        self.interrupts = Interrupts()
        self.checkpoint: Checkpoint | None = None
        self.interval, self.saved_at = 0.0, -np.inf

    def train(self, epochs: int, standardize: bool, bar: Any) -> None:
        run = self.run
        if run.has_large_tables and len(run.history.loss) < epochs:
            checks.check_every_row(run.network, run.loader.dataset, run.team)
            if self.validation is not None:
                with _in_validation_data():
                    checks.check_every_row(run.network, self.validation)
        while len(run.history.loss) < epochs and not run.history.stopped_early:
            undo = None if run.has_large_tables else run.undoer()
            try:
                self._prepare(standardize)
                self._save_if_due()  # first of all, so that a bad path fails before any training
                if not run.progress.trained:
                    self._train_epoch(bar)
                self._end_epoch(bar)
            except (DataError, DivergenceError, FileChangedError, ConnectionError):
                if undo:
                    undo()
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
            checks.standardize(network, data, run.team)
        if not run.progress.initial:
            checks.choose_knots(network, data)
            start_near_the_mean(network, data, set(map(id, run.optimizer.params)), run.team)
            largest = _LARGEST_KEPT if run.has_large_tables else np.inf
            run.progress.initial = stored.learnt_of(network, True, largest)

    def _save_if_due(self, force: bool = False) -> None:
        if self.checkpoint and (force or time.monotonic() - self.saved_at >= self.interval):
            self.checkpoint.save()
            self.saved_at = time.monotonic()

    def _train_epoch(self, bar: Any) -> None:
        run = self.run
        before, self._steps = len(run.history.loss) * run.rows, self._steps or _steps_for(run)
        with (
            self.interrupts.deferred() as pressed,
            closing(self._steps.epoch(self.weighting, pressed, bool(self.checkpoint))) as pauses,
        ):
            for pause in pauses:
                bar.update(before + min(pause.rows, run.rows) - bar.n)
                if pause.can_be_saved:
                    self._save_if_due(force=pause.is_interrupted)
                if pause.is_interrupted:
                    raise KeyboardInterrupt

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
                return metrics_of(
                    run.network, self.validation, self.validation_weighting, team=run.team
                )
        except FloatingPointError as error:
            raise diverged(run.optimizer.steps, str(error), run.optimizer.lr) from None
        except KeyboardInterrupt:
            self._save_if_due(force=True)
            raise

    def _end_epoch(self, bar: Any) -> None:
        history, progress = self.run.history, self.run.progress
        metrics = self._validate()
        rows, progress.rows_before = self.run.rows - progress.rows_before, 0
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
        if self._has_callbacks:
            self._call_back()

    def _call_back(self) -> None:
        run, history = self.run, self.run.history
        # A callback cut short could leave a rate unset, which no resumed run would set.
        with self.interrupts.deferred() if self.checkpoint else nullcontext() as pressed:
            own = bool(self.callback and self.callback(history)), bool(pressed)
            stops, interrupted = map(any, zip(*run.team.gather(own), strict=True))
            history.stopped_early = stops or history.stopped_early
            # The callback may have used the loader, or changed the weights.
            run.progress.rows_before, self._steps = run.loader.settle() * run.team.size, None
            if run.team.size > 1:
                place = {"loader's epoch": run.loader.state_dict()["epoch"]}
                insist_on(run.team, place | weights_and_rates(run), " after the callback")
            if interrupted or pressed:
                self._save_if_due(force=True)
                raise KeyboardInterrupt
