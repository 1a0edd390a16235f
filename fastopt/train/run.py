"""The state of one call of `fit`: what a checkpoint stores and what an error rolls back."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Any

from fastopt import storage
from fastopt.data.loader import Loader
from fastopt.optimizer import Optimizer
from fastopt.train.history import History
from fastopt.train.model import MLP, params_in

_HASHED_BYTES = 1 << 25  # larger data is recognised by a sample of its rows
_INITIAL = "digest of initial weights"


def _digest(arrays: Any) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]


@dataclass
class Progress:
    """The unfinished epoch, and what early stopping and the divergence test remember."""

    loss_sum: float = 0.0
    seconds: float = 0.0
    lr: float | None = None
    trained: bool = False  # every batch is done, but the epoch is not yet in the history
    best: dict[str, Any] | None = None
    last: dict[str, Any] | None = None  # the weights that `best` has displaced from the model
    initial: dict[str, Any] = field(default_factory=dict)
    ceiling: float = 0.0


class Run:
    def __init__(self, model: MLP, optimizer: Optimizer, loader: Loader) -> None:
        self.model, self.optimizer, self.loader = model, optimizer, loader
        self.history, self.progress = History(), Progress()

    def weights(self) -> dict[str, Any]:
        state: dict[str, Any] = self.model.__getstate__() | {"encoding": None}
        return state | {key: [a.copy() for a in state[key]] for key in ("weights", "biases")}

    def snapshot(self) -> dict[str, Any]:
        return {
            "model": self.weights(),
            "optimizer": self.optimizer.state_dict(),
            "loader": self.loader.state_dict(),
        }

    def roll_back(self, snapshot: dict[str, Any]) -> None:
        self.loader.load_state_dict(snapshot["loader"])
        self.optimizer.load_state_dict(snapshot["optimizer"])
        self.model.restore(snapshot["model"])


class Checkpoint:
    """A file from which the same call of `fit` carries on. `MLP.load` reads it too."""

    def __init__(self, path: str | os.PathLike[str], run: Run, options: dict[str, Any]) -> None:
        self._path, self._run = path, run
        self._call = self._describe() | options

    def _describe(self) -> dict[str, Any]:
        run = self._run
        saved, loader = run.optimizer.state_dict(), run.loader.state_dict()
        groups = [{"lr": group["lr"]} | group["settings"] for group in saved["groups"]]
        data = run.loader.dataset
        stride = 1 if len(data) * data.row_bytes <= _HASHED_BYTES else len(data) // 4096 + 1
        return {
            "model": repr(run.model),
            "optimizer": saved["rule"],
            "lr": saved["lr"],
            "optimizer settings": groups,
            "clip_norm": saved["clip"] and saved["clip"]["max_norm"],
            "data": _digest(data[::stride]),
            _INITIAL: _digest(run.model.params),
        } | {
            key: loader[key] for key in loader.keys() - {"version", "epoch", "batch", "window_rows"}
        }

    def save(self, finished: bool = False) -> None:
        run = self._run
        contents = run.snapshot() | {
            "model": run.model.__getstate__(),
            "history": vars(run.history),
            "progress": vars(run.progress),
            "call": self._call,
            "finished": finished,
        }
        storage.write(self._path, contents)

    def resume(self) -> None:
        """Take up the stored run, if there is one that the caller has not already seen through."""
        if not os.path.exists(self._path):
            return
        run, saved = self._run, storage.read(self._path)
        if "call" not in saved:
            raise FileExistsError(f"{self._path} holds a model, not a checkpoint; it is left as is")
        # An optimizer that has taken steps is the run's own, and a callback may have changed it.
        continuing = run.optimizer.steps >= saved["optimizer"]["steps"] > 0
        self._check_same_run(saved, continuing)
        if continuing and saved["finished"]:
            return
        self._call = saved["call"]
        run.roll_back(saved)
        run.history, run.progress = History(**saved["history"]), Progress(**saved["progress"])
        if run.progress.last:
            run.model.restore(run.progress.last)
            run.progress.last = None

    def _check_same_run(self, saved: dict[str, Any], continuing: bool) -> None:
        ignored = {"lr"} if continuing else set()
        if continuing and saved["finished"]:  # a new call may choose new options
            ignored = self._call.keys() - {"model", "optimizer", "data"}
        # Initial weights matter only where a finished run would pass for the result of this one.
        if not saved["finished"] or self._call[_INITIAL] == _digest(params_in(saved["model"])):
            ignored.add(_INITIAL)
        for name, value in self._call.items():
            if name not in ignored and value != saved["call"].get(name):
                raise ValueError(
                    f"{self._path} is the checkpoint of another run: its {name} is "
                    f"{saved['call'].get(name)}, not {value}. Remove it or choose another path"
                )
