"""Checkpoints of version 1, which know their run only by a sample of its rows and not its rates."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.train.fingerprint import WEIGHTS
from fastopt.train.run import Run


def _digest(arrays: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]


def _data_digest(run: Run) -> str:
    data = run.loader.dataset
    return _digest(data[:: 1 if len(data) * data.row_bytes <= 1 << 25 else len(data) // 4096 + 1])


def _is_same_table(old: Any, new: Any) -> bool:
    """Converting a table again changes the last bits of its features, but not its statistics."""
    if isinstance(old, dict):
        return all(key in new and _is_same_table(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(_is_same_table, old, new))
    if isinstance(old, float | np.ndarray):
        return np.shape(old) == np.shape(new) and np.allclose(
            old, new, 1e-9 if isinstance(old, float) else 1e-5, 1e-9
        )
    return old == new


def comparable_call(
    saved: Mapping[str, Any],
    call: Mapping[str, Any],
    run: Run,
    validation: Dataset | None,
    own: bool,
) -> dict[str, Any]:
    """This call as version 1 described it, less what may differ."""
    optimizer = run.optimizer.state_dict()
    described = {name: value for name, value in call.items() if name in saved["call"]} | {
        "optimizer": optimizer["rule"],
        "lr": optimizer["lr"],
        "optimizer settings": [{"lr": g["lr"]} | g["settings"] for g in optimizer["groups"]],
        "data": _data_digest(run),
        "number of validation rows": validation and len(validation),
        WEIGHTS: _digest(run.network.params),
    }
    old, new = saved["model"]["encoding"], run.loader.dataset.encoding or {}
    converted_again = old and new and "layout" in new["reading"]
    if converted_again and all(_is_same_table(old[key], new[key]) for key in ("columns", "target")):
        del described["data"]
    if own:  # a callback may have changed it
        del described["lr"]
    layers = zip(saved["model"]["weights"], saved["model"]["biases"], strict=True)
    if not saved["finished"] or described[WEIGHTS] == _digest(chain.from_iterable(layers)):
        del described[WEIGHTS]
    return described
