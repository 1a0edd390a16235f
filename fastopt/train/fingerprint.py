"""Everything that decides the result of a call of `fit`, but for its rates, as plain values."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastopt import storage
from fastopt.data.dataset import Dataset
from fastopt.rule import Rule
from fastopt.train.run import Run, positions_in

WEIGHTS, STEPS = "digest of initial weights", "first step"
# These describe where the run began, and so change as it goes on.
START = WEIGHTS, STEPS, "digest of initial optimizer state", "first epoch and batch"
# These must agree even for a new call to replace the file of a finished one.
IDENTITY = "model", "optimizer", "data"


def weights_digest(model: Mapping[str, Any]) -> str:
    """Of a model's state."""
    return storage.digest(
        {k: model.get(k) for k in ("weights", "biases", "scaling", "target_scaling")}
    )


def _rule_name(rule: Rule) -> str:
    """A user's rule is known by what it does to one element too, as its name may stay the same."""
    if not rule.is_ours:
        with suppress(ArithmeticError, ValueError, TypeError):  # in Python it may raise for NaN
            own = list(rule.defaults.values())[: rule.own_settings]
            state = tuple(0.3 + 0.1 * at for at in range(len(rule.slots)))
            p, state = rule.apply(0.0, -0.7, state, rule.coefficients(3, *own))
            return f"{rule.name} ({' '.join(f'{value:.6g}' for value in (p, *state))})"
    return rule.name


def fingerprint(run: Run, validation: Dataset | None, options: Mapping[str, Any]) -> dict[str, Any]:
    optimizer, loader = run.optimizer.state_dict(), run.loader.state_dict()
    hashed: dict[int, str] = {}
    states = [[group["steps"], group["slots"]] for group in optimizer["groups"]]
    start = (
        weights_digest(run.model.__getstate__()),
        optimizer["steps"],
        storage.digest(states),
        [loader["epoch"], loader["batch"]],
    )
    return {
        "model": repr(run.model),
        "optimizer": _rule_name(run.optimizer.rule),
        "optimizer settings": [group["settings"] for group in optimizer["groups"]],
        "choice of parameters": positions_in(run.model, run.optimizer),
        "clip_norm": optimizer["clip"] and optimizer["clip"]["max_norm"],
        **{key: loader[key] for key in ("rows", "batch_size", "seed", "shuffle", "drop_last")},
        "shuffle mode and buffer_bytes": list(run.loader.asked_for),
        "data": run.loader.dataset.fingerprint(hashed),
        "validation data": validation and validation.fingerprint(hashed),
        **options,
        **dict(zip(START, start, strict=True)),
    }
