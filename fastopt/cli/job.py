"""What `train` and `compare` share: data that is split, and models to fit to it."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import fastopt as fo
from fastopt.cli import inputs
from fastopt.cli.defaults import Settings
from fastopt.train.problem import Problem


class Job:
    def __init__(self, args: Namespace, scratch: Path, earlier: Any = None) -> None:
        self._args, self.log = args, inputs.log_of(args)
        data, validation = inputs.load(args, scratch, earlier)
        self.problem, self.data = Problem(data, args.task), data
        if validation is None:
            self.train, self.validation = inputs.hold_out(self.data, args.seed)
        else:
            self.problem.model([], "relu", 0).dataset(validation)
            self.train, self.validation = data, validation
        self._scaling = None
        if data.encoding is None:  # converted tables are standardised already
            probe = self.problem.model([], "relu", 0)
            probe.standardize(self.train)
            self._scaling = probe.scaling
        sizes = f"{len(self.train):,} rows to train on, {len(self.validation):,} to validate with"
        print(f"Task: {self.problem}; {sizes}", file=self.log, flush=True)

    def settings(self, **chosen: Any) -> Settings:
        given: dict[str, Any] = {
            f.name: getattr(self._args, f.name, None) for f in fields(Settings)
        }
        return Settings(**given | chosen).complete(len(self.train))

    def model(self, settings: Settings) -> fo.MLP:
        model = self.problem.model(settings.hidden, self._args.activation, settings.seed)
        model.scaling = self._scaling
        return model

    def report(self, history: fo.History) -> dict[str, Any]:
        """A history as plain lists."""
        steps, losses = history.trace
        return {
            "loss": history.loss,
            "validation": history.validation,
            "lr": history.lr,
            "seconds": history.seconds,
            "trace": {"steps": steps.tolist(), "loss": losses.tolist()},
        }
