"""The course of the default training: learn while rows are held out, score, then use those too."""

import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastopt.models.mlp import MLP, network_of
from fastopt.support.options import option
from fastopt.tables.experiment import Experiment
from fastopt.tables.holdouts import SIMILAR
from fastopt.tables.recipe import SMALL_ROWS, Settings
from fastopt.tables.scores import scores_of
from fastopt.tables.stage import Stage
from fastopt.train.history import History

_FINISH_EPOCHS, _FINISH_RATE = 0.2, 0.35  # as shares of those before
_FOLDS = 5
_FEWEST_FOLDED = 20
_WORTH_ADDING = 0.03  # held-out rows, as a share of all


def curves_of(history: History) -> dict[str, Any]:
    steps, losses = history.trace
    by_epoch = {name: getattr(history, name) for name in ("loss", "validation", "lr", "seconds")}
    return by_epoch | {"trace": {"steps": steps.tolist(), "loss": losses.tolist()}}


def _has_stalled(history: History) -> bool:
    best = (history.best_epoch or 0) + 1
    stale = len(history.loss) - best
    return stale >= max(best // 2, 2) and stale * history.steps >= 200 * len(history.loss)


def _fitted_to_few(
    stage: Stage, settings: Settings, epochs: int, **options: Any
) -> tuple[MLP, History]:
    """Smooths labels by Laplace's rule: n rows cannot make anything surer than 1/n."""
    problem = stage.experiment.problem
    smoothing = 0 if problem.is_named else min(problem.classes / stage.rows, 0.02)
    model = stage.model(settings, smoothing=smoothing)
    history = stage.fit(model, settings, epochs, progress=False, **options)
    return stage.model(settings, network_of(model)), history


def _cross_validated(
    experiment: Experiment, asked: Settings, rows: int
) -> tuple[int, dict[str, float]]:
    """The best number of epochs for so few rows, and the mean of the folds' scores there."""
    y, folds = experiment.sample.y, np.empty(rows, int)
    order = np.argsort(y.ravel(), kind="stable") if experiment.problem.classes else np.arange(rows)
    folds[order] = np.arange(rows) % _FOLDS
    stages = [Stage(experiment, folds != fold) for fold in range(_FOLDS)]
    settings = [stage.complete(replace(asked, members=1)) for stage in stages]
    curves = [
        _fitted_to_few(stage, own, own.epochs, validation=stage.held_out(~stage.chosen, True))[
            1
        ].val_loss
        for stage, own in zip(stages, settings, strict=True)
    ]
    best = int(np.argmin(list(map(sum, zip(*curves, strict=False))))) + 1
    scores = []
    for stage, own in zip(stages, settings, strict=True):
        model, _ = _fitted_to_few(stage, own, best)
        scores.append(scores_of(network_of(model), stage.held_out(~stage.chosen)))
    pooled = {
        name: [each[name] for each in scores if each[name] == each[name]] for name in scores[0]
    }
    means = {name: float(np.mean(values or math.nan)) for name, values in pooled.items()}
    return best, means | {
        name: math.sqrt(np.mean(np.square(v))) for name, v in pooled.items() if "rmse" in name
    }


def _warn_of_wild_targets(experiment: Experiment, stage: Stage) -> None:
    if not stage.bounds:
        return
    y = experiment.sample.y[stage.chosen & (experiment.sample.weights > 0)].astype(float)
    if len(wild := y[y != y.clip(*stage.bounds)]):
        warnings.warn(
            f"{len(wild):,} targets, such as {wild[0]:g}, lie far from all others and no column "
            f"explains them, so they were brought within {stage.bounds[0]:g} to "
            f"{stage.bounds[1]:g}. If they are real, name the loss, "
            f"as with {option('loss', 'squared')}",
            stacklevel=4,
        )


def train(
    experiment: Experiment,
    asked: Settings,
    checkpoint: Path | None,
    say: Callable[[str], Any],
    progress: bool | None,
) -> MLP:
    stage, holdouts = Stage(experiment, experiment.training), experiment.holdouts
    settings, rows = stage.complete(asked), len(experiment.stored)
    masks = experiment.masks
    model = stage.model(settings, experiment.init)
    layers = "-".join(map(str, model.sizes))
    say(
        f"Networks: {settings.members} of {layers}; {settings.optimizer} at {settings.lr:g}, "
        f"{settings.schedule} schedule, batches of {settings.batch_size:,}, "
        f"up to {settings.epochs} epochs"
    )
    if experiment.team.size > 1:
        say(f"{experiment.team.size} processes share the rows, and each takes batches of that size")
    history = stage.fit(
        model,
        settings,
        settings.epochs,
        validation=stage.held_out(masks[experiment.served], as_trained=True),
        patience=settings.patience or settings.epochs,
        callback=None if asked.epochs or asked.patience else _has_stalled,
        checkpoint=checkpoint,
        progress=progress,
    )
    scores: dict[str, dict[str, Any]] = {}
    epochs = (history.best_epoch or 0) + 1
    for question, mask in masks.items():
        held = stage.held_out(mask)
        if held.label_count < 2 or any(weights.any() for (weights,) in held.select(2).chunks()):
            column = holdouts and holdouts.column_of(question)
            found = scores_of(network_of(model), held)
            scores[question] = {"column": column, "rows": len(held), **found}

    everything = np.ones(len(stage.chosen), bool)
    is_plain = experiment.served == SIMILAR and not (experiment.init or asked.patience)
    if holdouts and is_plain and _FEWEST_FOLDED <= rows < SMALL_ROWS:
        best, means = _cross_validated(experiment, asked, rows)
        scores[SIMILAR] = {"column": None, "rows": rows, "folds": _FOLDS, **means}
        say(
            f"The table is small, so {_FOLDS} folds chose {best} epochs, "
            "and the model is fitted anew to all rows"
        )
        stage = Stage(experiment, everything)
        settings = stage.complete(asked)
        model, _ = _fitted_to_few(stage, settings, best)
    elif holdouts and (len(masks) > 1 or (~stage.chosen).sum() > _WORTH_ADDING * rows):
        more = max(round(epochs * _FINISH_EPOCHS), 1)
        say(f"Finishing on all {rows:,} rows, for {more} epoch{'s' * (more > 1)}")
        stage = Stage(experiment, everything, stage)
        rate = min(history.lr[epochs - 1] * _FINISH_RATE, settings.lr)
        last = replace(settings, lr=rate, schedule="constant", decay_rate=None, warmup=None)
        model = stage.model(last, network_of(model))
        stage.fit(model, replace(last, seed=settings.seed + 1), more, progress=progress)

    _warn_of_wild_targets(experiment, stage)
    network = network_of(model)
    network.absorb_target_scaling()
    assert network.recipe
    network.recipe["report"] = {
        "task": "classification" if experiment.problem.classes else "regression",
        "serves": experiment.served,
        "scores": scores,
        "epoch": epochs,
        "rows": stage.rows,
        "settings": asdict(replace(settings, activation=network.architecture.activation.name)),
        "history": curves_of(history),
    }
    return model
