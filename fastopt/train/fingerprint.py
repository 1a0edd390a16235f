"""Everything that decides the result of a call of `fit`, but for its rates, as plain values."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastopt.data.dataset import Dataset
from fastopt.data.fingerprint import fingerprint_of
from fastopt.models.network import Network
from fastopt.models.stored import state_of
from fastopt.rules.definition import Rule
from fastopt.support import storage
from fastopt.train.run import Run, positions_in

WEIGHTS = "digest of initial weights"
# These describe where the run began, and so change as it goes on.
START = WEIGHTS, "first step", "digest of initial optimizer state", "first epoch and batch"
# These must agree even for a new call to replace the file of a finished one.
IDENTITY = "model", "optimizer", "data"
# These may change when the number of ranks does.
PER_RANK = "batch_size", "sync_every"


def weights_digest(network: Network, state: Mapping[str, Any]) -> str:
    """Of the state of a network like this one."""
    knots = ["knots"] if network.architecture.numeric_embeddings else []
    names = *network.by_role, *knots, "scaling", "target_scaling"
    return storage.digest([state.get(name) for name in names])


def _own_functions(network: Network) -> dict[str, str]:
    """A user's loss or activation is known by what it gives."""
    return {
        f"digest of what your {what} gives": storage.digest([f"{x:.6g}" for x in each.behaviour()])
        for what, each in network.architecture.own.items()
    }


def state_digest(optimizer: Mapping[str, Any]) -> str:
    """Of an optimizer's state dict, less its settings."""
    return storage.digest(
        [optimizer["steps"], *([g["steps"], g["slots"]] for g in optimizer["groups"])]
    )


def code_digest(function: Any) -> str | None:
    """Of the names and constants that it uses, which stay the same from one Python to the next."""
    if function is None:
        return None
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    constants = [repr(c) for c in code.co_consts if isinstance(c, int | float)] if code else []
    return storage.digest([sorted(code.co_names) if code else [], constants])


def _rule_name(rule: Rule) -> str:
    """A user's rule is known by what it does to a few elements too, as its name may stay."""
    if rule.is_ours:
        return rule.name
    results = []
    for step, p, g in ((1, 0.0, 1e-3), (3, 0.4, -0.7), (1000, -30.0, 200.0)):
        with suppress(ArithmeticError, ValueError, TypeError):  # in Python it may raise for NaN
            state = tuple(0.3 + 0.1 * at for at in range(len(rule.slots)))
            moved, state = rule.apply(p, g, state, rule.usual_coefficients(step))
            results += [f"{value:.7g}" for value in (moved - p, *state)]
    return f"{rule.name} ({storage.digest(results)})"


def settings_of(run: Run, options: Mapping[str, Any]) -> dict[str, Any]:
    optimizer, loader = run.optimizer, run.loader.state_dict()
    return {
        "model": str(run.network.architecture),
        **_own_functions(run.network),
        "optimizer": _rule_name(optimizer.rule),
        "optimizer settings": [dict(group.settings) for group in optimizer.groups],
        "choice of parameters": positions_in(run.network, optimizer),
        "clip_norm": optimizer.clip and optimizer.clip.max_norm,
        **{key: loader[key] for key in ("rows", "batch_size", "seed", "shuffle", "drop_last")},
        "shuffle mode and buffer_bytes": list(run.loader.asked_for),
        "sync_every": run.sync_every,
        **options,
    }


def fingerprint(run: Run, validation: Dataset | None, options: Mapping[str, Any]) -> dict[str, Any]:
    optimizer, loader = run.optimizer.state_dict(), run.loader.state_dict()
    hashed: dict[int, str] = {}
    start = (
        weights_digest(run.network, state_of(run.network)),
        optimizer["steps"],
        state_digest(optimizer),
        [loader["epoch"], loader["batch"]],
    )
    return settings_of(run, options) | {
        "data": fingerprint_of(run.loader.dataset, hashed, run.team),
        "validation data": validation and fingerprint_of(validation, hashed, run.team),
        **dict(zip(START, start, strict=True)),
    }
