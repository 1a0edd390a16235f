"""For `train` and `compare`: their options as an experiment, and a history as plain lists."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastopt.cli.inputs import load, log_of
from fastopt.tables.experiment import Experiment
from fastopt.tables.recipe import Settings
from fastopt.train.history import History


def experiment_of(args: Namespace, scratch: Path, earlier: Any = None) -> Experiment:
    experiment = Experiment(*load(args, scratch, earlier), args.task, args.activation, args.seed)
    print(experiment, file=log_of(args), flush=True)
    return experiment


def settings_of(args: Namespace, **chosen: Any) -> Settings:
    given: dict[str, Any] = {f.name: getattr(args, f.name, None) for f in fields(Settings)}
    return Settings(**given | chosen)


def report_of(history: History) -> dict[str, Any]:
    steps, losses = history.trace
    by_epoch = {name: getattr(history, name) for name in ("loss", "validation", "lr", "seconds")}
    return by_epoch | {"trace": {"steps": steps.tolist(), "loss": losses.tolist()}}
