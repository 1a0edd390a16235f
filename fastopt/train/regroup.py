"""Fits a checkpoint to a run on another number of ranks. No row is skipped; a few may repeat."""

from typing import Any

import numpy as np

from fastopt.train.rates import describe, difference_from
from fastopt.train.run import Run

_SAME_RATE = 0.1


def regrouped(saved: dict[str, Any], run: Run) -> dict[str, Any]:
    old, progress, new = saved["loader"], dict(saved["progress"]), run.loader.state_dict()
    old_joint, joint = (each["batch_size"] * each["world_size"] for each in (old, new))
    done = old["batch"] * old_joint
    # In blocks, each rank has its own stretch of the epoch, so what is left cannot be dealt anew.
    batch = 0 if old["window_rows"] else min(done // joint, len(run.loader) - 1)
    if old["window_rows"] and done:
        progress |= {"loss_sum": 0.0, "rows_before": 0}
    elif done:
        progress["rows_before"] -= done - batch * joint
    layout = {name: new[name] for name in ("batch_size", "world_size")}
    saved = saved | {"loader": old | layout | {"batch": batch}, "progress": progress}
    return _with_stretched_schedule(saved, run, old_joint / joint) if "id" in saved else saved


def _with_stretched_schedule(saved: dict[str, Any], run: Run, ratio: float) -> dict[str, Any]:
    """A schedule made from `len(loader)` changes with the ranks. It goes on at the same rate."""
    optimizer, (span, *later) = run.optimizer, saved["rates"]
    if later or not any(map(callable, optimizer.rate_sources)):
        return saved
    if not difference_from(optimizer, span):
        return saved
    steps = round(saved["optimizer"]["steps"] * ratio)
    nearby = optimizer.rates(2 * (reach := round(ratio) + 1), max(steps - reach - 1, 0))
    last = np.array(span.get("last") or nearby[0])
    low, high = nearby.min(axis=0) * (1 - _SAME_RATE), nearby.max(axis=0) * (1 + _SAME_RATE)
    if not ((low <= last) & (last <= high)).all():
        return saved
    sources = list(map(describe, optimizer.rate_sources))
    rates = [span | {"sources": sources, "start": steps, "stop": steps, "digest": 0}]
    return saved | {"optimizer": saved["optimizer"] | {"steps": steps}, "rates": rates}
