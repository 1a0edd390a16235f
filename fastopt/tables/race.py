"""Trains one network with several settings, from the same weights and on the same rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.data.synthetic import make_chunks
from fastopt.models.checks import choose_knots
from fastopt.models.mlp import network_of
from fastopt.tables.course import curves_of
from fastopt.tables.experiment import Experiment
from fastopt.tables.recipe import BETAS, DECAYING, Settings
from fastopt.tables.scores import scores_of
from fastopt.tables.stage import Stage
from fastopt.train.errors import DivergenceError

_DEMO_ROWS = 100_000
# A plain network and a constant rate, so that the curves show the optimizer alone.
DEMO_SETTINGS = {
    "hidden": [64, 32],
    "activation": "relu",
    "numeric_embeddings": (),
    "dropout": 0.0,
    "weight_decay": 0.0,
    "batch_size": 256,
    "epochs": 10,
    "schedule": "constant",
}
_USUAL_RULES = "sgd", "momentum", "rmsprop", "adam"


class Outcome(NamedTuple):
    settings: Settings
    curves: dict[str, Any] | None  # None if it diverged
    trouble: str
    went_far: bool  # the weights moved by more than their own size


def demo_data() -> Dataset:
    return Dataset(*map(np.concatenate, zip(*make_chunks(_DEMO_ROWS), strict=True)))


def entrants(shared: Mapping[str, Any], raced: Mapping[str, Sequence[Any]]) -> list[Settings]:
    """Every combination of the `raced` settings, each of which skips what does not apply to it."""
    raced = {"optimizer": ["adam"] if raced else _USUAL_RULES, **raced}
    if "beta" in raced and not BETAS.keys() & raced["optimizer"]:
        raise ValueError(f"only these optimizers have a beta: {', '.join(BETAS)}")
    some_decay = set(DECAYING) & set(raced.get("schedule", ()))
    found = []
    for values in itertools.product(*raced.values()):
        own = {
            "schedule": "cosine",
            "members": 1,
            **shared,
            **dict(zip(raced, values, strict=True)),
        }
        if own["optimizer"] not in BETAS:
            own["beta"] = None
        if some_decay and own["schedule"] not in DECAYING:
            own["decay_rate"] = None
        if own.get("batch_size") == "all":
            own["batch_size"] = 2**62
        if (settings := Settings(**own)) not in found:
            found.append(settings)
    return found


class Race:
    def __init__(self, experiment: Experiment, asked: Sequence[Settings]) -> None:
        self._stage = stage = Stage(experiment, experiment.training)
        self._held_out = stage.held_out(experiment.masks[experiment.served], as_trained=True)
        self.settings = [
            replace(each, batch_size=min(each.batch_size, len(stage.train)))
            for each in map(stage.complete, asked)
        ]
        model = stage.model(self.settings[0])
        self.sizes = model.sizes
        choose_knots(network_of(model), self._held_out)  # so that it can be scored at all
        self.constant_loss = scores_of(network_of(model), self._held_out)["baseline_loss"]

    def outcomes(self) -> Iterator[Outcome]:
        stage = self._stage
        for settings in self.settings:
            model = stage.model(settings)
            weights = network_of(model).block
            start = weights.astype(np.float64)
            try:
                history = stage.fit(
                    model, settings, settings.epochs, False, validation=self._held_out
                )
            except DivergenceError as error:
                yield Outcome(settings, None, f"diverged at step {error.step}", True)
                continue
            failed = history.val_loss[-1] > 0.99 * self.constant_loss
            went_far = bool(np.linalg.norm(weights - start) > np.linalg.norm(start))
            trouble = "little or no better than a constant" * failed
            yield Outcome(settings, curves_of(history), trouble, went_far)
