"""The default way to train on a dataset: what `train` and `compare` do, without their printing."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from fastopt.data.dataset import Dataset
from fastopt.models.checks import fitting
from fastopt.models.mlp import MLP, network_of
from fastopt.tables.problem import Problem
from fastopt.tables.recipe import SMALL_ROWS, Settings, cross_validated_decay
from fastopt.train.history import History
from fastopt.train.loop import fit

_MOST_HELD_OUT = 500_000


class Result(NamedTuple):
    model: MLP
    history: History
    epoch: int  # the one whose weights were validated and kept, from 0


class Experiment:
    """Data that is split for training and validation, and the models to fit to it."""

    def __init__(
        self,
        data: Dataset,
        validation: Dataset | None,
        task: str | None,
        activation: str,
        seed: int,
    ) -> None:
        self.problem, self.data, self._activation = Problem(data, task), data, activation
        probe = self.problem.model([], activation, 0)
        if validation is not None:
            self.train, self.validation = data, fitting(network_of(probe), validation)
        elif len(data) < 4:
            raise ValueError(f"{len(data)} rows are too few to train on and validate with")
        else:
            held_out = min(max(round(len(data) / 10), 1), _MOST_HELD_OUT)
            self.train, self.validation = data.split(held_out, seed)
        if data.encoding is None:  # converted tables are standardised already
            probe.standardize(self.train)
        self._scaling = probe.scaling

    def __str__(self) -> str:
        sizes = f"{len(self.train):,} rows to train on, {len(self.validation):,} to validate with"
        return f"Task: {self.problem}; {sizes}"

    def model(self, settings: Settings) -> MLP:
        model = self.problem.model(settings.hidden, self._activation, settings.seed)
        model.scaling = self._scaling
        return model

    def fit(self, settings: Settings, **options: Any) -> tuple[MLP, History]:
        """One run with exactly these settings, which must be complete."""
        model = self.model(settings)
        built = settings.build(model, self.train)
        return model, fit(model, *built, settings.epochs, validation=self.validation, **options)

    def best_model(
        self,
        settings: Settings,
        patience: int | None,
        checkpoint: str | os.PathLike[str] | None,
        say: Callable[[str], Any],
    ) -> Result:
        """Completes `settings`. On small data it tunes the penalty, and refits on all rows."""
        tunable = settings.weight_decay is None and not patience
        small = tunable and 12 <= len(self.train) < SMALL_ROWS
        settings.complete(len(self.train))
        if small:
            decay = cross_validated_decay(settings, lambda: self.model(settings), self.train)
            settings.weight_decay = decay
            say(f"Cross-validation chose a weight decay of {decay:.2g}")
        plan = f"{settings.optimizer} at {settings.lr:g}, {settings.schedule} schedule"
        say(f"{self.model(settings)}\n{plan}, batches of {settings.batch_size:,}")
        patience = None if small else patience or settings.epochs
        model, history = self.fit(settings, patience=patience, checkpoint=checkpoint)
        if small and self.train is not self.data:
            say(f"The data is small, so the saved model is refitted on all {len(self.data):,} rows")
            model = self.model(settings)
            fit(model, *settings.build(model, self.data), settings.epochs, progress=False)
        network_of(model).absorb_target_scaling()
        return Result(model, history, len(history.loss) - 1 if small else history.best_epoch or 0)
