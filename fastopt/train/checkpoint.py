"""A file from which the same call of `fit` carries on. `MLP.load` reads it too."""

import os
import secrets
import weakref
from collections.abc import Mapping
from typing import Any

from fastopt.data.dataset import Dataset
from fastopt.models.stored import restore, state_of
from fastopt.optim.optimizer import Optimizer
from fastopt.support import storage
from fastopt.train import first_checkpoints
from fastopt.train.fingerprint import (
    IDENTITY,
    PER_RANK,
    START,
    WEIGHTS,
    code_digest,
    fingerprint,
    state_digest,
    weights_digest,
)
from fastopt.train.history import History
from fastopt.train.rates import RateLog, describe, sources_to_resume
from fastopt.train.regroup import regrouped
from fastopt.train.run import Progress, Run

# For each optimizer, the runs that it has trained in this process, with the rates that it had at
# the last save of each, and when `fit` returned or raised.
_trained: weakref.WeakKeyDictionary[Optimizer, dict[str, list[Any]]] = weakref.WeakKeyDictionary()


class Checkpoint:
    def __init__(
        self,
        path: str | os.PathLike[str],
        run: Run,
        validation: Dataset | None,
        options: Mapping[str, Any],
        callback: Any,
    ) -> None:
        self._path, self._run, self._validation = path, run, validation
        self._call = fingerprint(run, validation, options)
        self._id = run.team.from_leader(lambda: secrets.token_hex(8))
        self._callback, self._trained = (
            code_digest(callback),
            _trained.setdefault(run.optimizer, {}),
        )
        self._rates = run.rate_log = RateLog(run.optimizer)

    def save(self, finished: bool = False) -> None:
        self._rates.notice()
        if self._run.team.leads:
            storage.write(self._path, self._contents(finished))
        self._trained[self._id] = [self._rates.sources] * 2

    def _contents(self, finished: bool) -> dict[str, Any]:
        run = self._run
        return {
            "model": state_of(run.network),
            "optimizer": run.optimizer.state_dict(),
            "loader": run.loader.state_dict(),
            "history": vars(run.history),
            "progress": vars(run.progress),
            "id": self._id,
            "call": self._call,
            "rates": self._rates.spans,
            "callback": self._callback,
            "finished": finished,
        }

    def leave(self) -> None:
        """As `fit` ends, however it ends. Any later change of a rate is the caller's own."""
        if self._id in self._trained:
            self._trained[self._id][1] = self._run.optimizer.rate_sources

    def resume(self, epochs: int) -> None:
        """Take up the stored run, if there is one that the caller has not already seen through."""
        run, path = self._run, self._path
        saved = run.team.from_leader(lambda: storage.read(path) if os.path.exists(path) else None)
        if saved is None:
            return
        if "call" not in saved:
            raise FileExistsError(f"{self._path} holds a model, not a checkpoint; it is left as is")
        state = run.optimizer.state_dict()
        own = saved.get("id") in self._trained or (
            state["steps"] > 0 and state_digest(state) == state_digest(saved["optimizer"])
        )
        follows = own and saved["finished"] and state["steps"] >= saved["optimizer"]["steps"]
        try:
            self._check_same_call(saved, own, follows)
            if follows:
                return
            if saved["loader"]["world_size"] != run.team.size:
                saved = regrouped(saved, run)
            sources = self._check_same_course(saved, epochs)
        except ValueError as error:
            raise ValueError(
                f"{self._path} is the checkpoint of another run: {error}. "
                "To start anew, remove it or choose another path"
            ) from None
        if "id" in saved:
            self._call = saved["call"] | {name: self._call[name] for name in PER_RANK}
            self._id = saved["id"]
        run.optimizer.rate_sources = sources
        run.loader.load_state_dict(saved["loader"])
        run.optimizer.load_state_dict(saved["optimizer"])
        restore(run.network, saved["model"])
        run.history, run.progress = History(**saved["history"]), Progress(**saved["progress"])
        self._rates.resume(saved.get("rates", ()))
        self._trained[self._id] = [self._rates.sources] * 2
        if run.progress.last:
            restore(run.network, run.progress.last)
            run.progress.last = None

    def _check_same_call(self, saved: dict[str, Any], own: bool, follows: bool) -> None:
        """A call that `follows` the optimizer's `own` finished run may choose its options anew."""
        call = self._call
        if "id" not in saved:
            call = first_checkpoints.comparable_call(saved, call, self._run, self._validation, own)
        elif own or call[WEIGHTS] == weights_digest(self._run.network, saved["model"]):
            call = {name: value for name, value in call.items() if name not in START}
        if saved["loader"]["world_size"] != self._run.team.size:
            call = {name: value for name, value in call.items() if name not in PER_RANK}
        for name, value in call.items():
            if value != saved["call"].get(name) and (name in IDENTITY or not follows):
                raise ValueError(f"its {name} is {saved['call'].get(name)}, not {value}")

    def _check_same_course(self, saved: dict[str, Any], epochs: int) -> list[Any]:
        """Returns the rates to go on with."""
        optimizer, history = self._run.optimizer, saved["history"]
        if (done := len(history["loss"])) > epochs:
            raise ValueError(f"its number of epochs is already {done}, more than {epochs}")
        if "id" not in saved:
            return optimizer.rate_sources
        steered = len(saved["rates"]) > 1 or (
            history["stopped_early"] and not saved["call"]["patience"]
        )
        if saved["finished"] and steered and saved["callback"] != self._callback:
            raise ValueError("its callback, which set a rate or stopped it, is another")
        at_save, at_end = self._trained.get(saved["id"], ([], []))
        if (
            optimizer.rate_sources == at_end
            and list(map(describe, at_save)) == saved["rates"][-1]["sources"]
        ):
            return at_save
        return sources_to_resume(optimizer, saved["rates"])
