"""Checks that the ranks are about to do the same job."""

import os
import socket
from collections.abc import Mapping
from typing import Any

from fastopt.data.blocks import exceeds_memory
from fastopt.data.dataset import Dataset
from fastopt.data.fingerprint import fingerprint_of
from fastopt.models.stored import state_of
from fastopt.support import storage
from fastopt.support.team import Team
from fastopt.train.fingerprint import settings_of, weights_digest
from fastopt.train.rates import describe
from fastopt.train.run import Run

_SAMPLED_ROWS = 1024
_ADVICE = {
    "weights": ". Give every rank's model the same seed",
    "use of a checkpoint": ". Give checkpoint= on every rank, though only the first writes it",
    "data": ". Give every rank all rows: the loader shares them out",
}


def insist_on(team: Team, facts: Mapping[str, Any], when: str = "") -> None:
    first, *others = team.gather(dict(facts))
    for name in first:
        for rank, theirs in enumerate(others, 1):
            if theirs.get(name) != first[name]:
                advice = "" if when else _ADVICE.get(name, "")
                raise ValueError(
                    f"the ranks disagree on the {name}{when}: rank 0 has {first[name]}, "
                    f"and rank {rank} has {theirs.get(name)}{advice}"
                )


def _files_of(data: Dataset) -> str | None:
    """The same text in two processes means the same bytes, read the same way."""
    views = [source.mapping and source.mapping.view for source in data.sources]
    if not all(view and os.path.exists(view.path) for view in views):
        return None
    programs = [source.program and source.program.arrays for source in data.sources]
    times = [os.stat(view.path).st_mtime_ns for view in views]
    return storage.digest([socket.gethostname(), repr(views), times, programs, data.stages])


def _data_digest(team: Team, data: Dataset | None) -> str | None:
    """Of every value, unless that is needless or would read a whole file beyond memory."""
    own = (None, False) if data is None else (_files_of(data), exceeds_memory(data))
    files, huge = zip(*team.gather(own), strict=True)
    if data is None:
        return None
    if None not in files and len(set(files)) == 1:
        return repr(data)
    if any(huge) and not data.is_sparse:
        return f"{data} {storage.digest([data.stages, data[:: len(data) // _SAMPLED_ROWS + 1]])}"
    return f"{data} {fingerprint_of(data, {})}"


def weights_and_rates(run: Run) -> dict[str, Any]:
    """What a callback could make differ."""
    return {
        "lr": list(map(describe, run.optimizer.rate_sources)),
        "next rates": [f"{rate:.6g}" for rate in run.optimizer.rates(1)[0]],
        "weights": weights_digest(run.network, state_of(run.network)),
    }


def agree(run: Run, validation: Dataset | None, options: Mapping[str, Any]) -> None:
    team, loader, groups = run.team, run.loader, run.optimizer.groups
    if (loader.rank, loader.world_size) != (team.rank, team.size):
        raise ValueError(
            f"the loader has rank={loader.rank} and world_size={loader.world_size}, but this "
            f"process is rank {team.rank} of {team.size}"
        )
    place = loader.state_dict()
    facts = {
        "data": _data_digest(team, loader.dataset),
        "validation data": _data_digest(team, validation),
        **settings_of(run, options),
        "epoch and batch to start at": [place["epoch"], place["batch"]],
        "steps taken": [run.optimizer.steps, *(g.state.steps().tolist() for g in groups)],
    }
    insist_on(team, facts | weights_and_rates(run))
    # Machines with other amounts of memory may have chosen other ways to shuffle.
    loader.load_state_dict(team.from_leader(lambda: place))
