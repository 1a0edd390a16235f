"""A file from which the same call of `fit` carries on. `MLP.load` reads it too."""

import os
from collections.abc import Mapping
from typing import Any

from fastopt import storage
from fastopt.data.dataset import Dataset
from fastopt.train import first_checkpoints
from fastopt.train.fingerprint import IDENTITY, START, STEPS, WEIGHTS, fingerprint, weights_digest
from fastopt.train.history import History
from fastopt.train.rates import RateLog, sources_to_resume
from fastopt.train.run import Progress, Run


class Checkpoint:
    def __init__(
        self,
        path: str | os.PathLike[str],
        run: Run,
        validation: Dataset | None,
        options: Mapping[str, Any],
    ) -> None:
        self._path, self._run, self._validation = path, run, validation
        self._call = fingerprint(run, validation, options)
        self._rates = run.rate_log = RateLog(run.optimizer)

    def save(self, finished: bool = False) -> None:
        run = self._run
        self._rates.notice()
        contents = run.snapshot() | {
            "model": run.model.__getstate__(),
            "history": vars(run.history),
            "progress": vars(run.progress),
            "call": self._call,
            "rates": self._rates.spans,
            "finished": finished,
        }
        storage.write(self._path, contents)

    def resume(self, epochs: int) -> None:
        """Take up the stored run, if there is one that the caller has not already seen through."""
        if not os.path.exists(self._path):
            return
        run, saved = self._run, storage.read(self._path)
        if "call" not in saved:
            raise FileExistsError(f"{self._path} holds a model, not a checkpoint; it is left as is")
        follows = saved["finished"] and run.optimizer.steps >= saved["optimizer"]["steps"] > 0
        try:
            sources = self._check_same_run(saved, follows, epochs)
        except ValueError as error:
            raise ValueError(
                f"{self._path} is the checkpoint of another run: {error}. "
                "Remove it or choose another path"
            ) from None
        if follows:
            return
        if "rates" in saved:
            self._call = saved["call"]
        else:
            first_checkpoints.in_real_units(saved, run)
        run.optimizer.rate_sources = sources
        run.roll_back(saved)
        run.history, run.progress = History(**saved["history"]), Progress(**saved["progress"])
        self._rates = run.rate_log = RateLog(run.optimizer, saved.get("rates", ()))
        if run.progress.last:
            run.model.restore(run.progress.last)
            run.progress.last = None

    def _check_same_run(self, saved: dict[str, Any], follows: bool, epochs: int) -> list[Any]:
        """Returns the rates to go on with. A call that `follows` a finished one may choose anew."""
        optimizer, call = self._run.optimizer, self._call
        if "rates" not in saved:
            call = first_checkpoints.comparable_call(saved, call, self._run, self._validation)
        elif follows:
            call = {name: call[name] for name in IDENTITY}
        elif call[WEIGHTS] == weights_digest(saved["model"]) or (
            not saved["finished"] and call[STEPS] > saved["call"][STEPS]
        ):  # the model has been loaded from the file, or is the one that was interrupted
            call = {name: value for name, value in call.items() if name not in START}
        for name, value in call.items():
            if value != saved["call"].get(name):
                raise ValueError(f"its {name} is {saved['call'].get(name)}, not {value}")
        if not follows and (done := len(saved["history"]["loss"])) > epochs:
            raise ValueError(f"its number of epochs is already {done}, more than {epochs}")
        if follows or "rates" not in saved:
            return optimizer.rate_sources
        return sources_to_resume(optimizer, saved["rates"])
