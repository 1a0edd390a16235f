"""A table for several ranks: the first converts it, and all train on the same datasets."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.support import storage
from fastopt.support.team import Team
from fastopt.tables.sources import Sources, is_dataset, paths_in

_PIECE_BYTES = 1 << 26
_COMPARED_ROWS, _COMPARED_BYTES = 256, 1 << 20


def _signature(table: Any) -> str | None:
    """Enough to tell other tables and shards from this one; None if this rank cannot see it."""
    if paths := paths_in(table):
        if not all(map(os.path.isfile, paths)):
            return None
        starts = [np.fromfile(path, np.uint8, _COMPARED_BYTES) for path in paths]
        return f"{sum(map(os.path.getsize, paths)):,} bytes ({storage.digest(starts)})"
    if not hasattr(table, "shape"):
        return None
    rows = np.asarray(table[:: len(table) // _COMPARED_ROWS + 1]).tolist()
    return f"{len(table):,} rows ({storage.digest(repr(rows))})"


def _copy_from_leader(team: Team, source: Path, target: Path | None) -> None:
    """Only a rank with a `target` keeps what it is sent."""
    files = team.from_leader(lambda: {p.name: p.stat().st_size for p in source.glob("[!.]*")})
    for name, size in files.items():
        with open(target / name, "wb") if target else nullcontext() as file:
            for start in range(0, size, _PIECE_BYTES):
                piece = team.from_leader(
                    lambda: np.fromfile(source / name, np.uint8, _PIECE_BYTES, offset=start)  # noqa: B023
                )
                if file:
                    file.write(piece.data)


def _converted_once(team: Team, table: Any, own: Path, load: Callable[[], Any]) -> Any:
    """`load` opens a dataset, or converts the table into the folder `own`."""
    if team.size == 1:
        return load()
    is_ready = table is None or isinstance(table, Dataset) or is_dataset(table)
    readiness, signatures = zip(*team.gather([is_ready, _signature(table)]), strict=True)
    if readiness[0]:
        return load()
    for rank, signature in enumerate(signatures):
        if signature and signatures[0] and signature != signatures[0]:
            raise ValueError(
                f"the ranks disagree on the table: rank 0 has {signatures[0]}, and rank {rank} has "
                f"{signature}. Give every rank all rows"
            )
    data = load() if team.leads else None
    folder = Path(team.from_leader(lambda: str(own)))
    sees = is_dataset(folder)
    if not all(team.gather(sees)):
        if not sees:
            own.mkdir()
        _copy_from_leader(team, folder, None if sees else own)
    return Dataset.open(folder if sees else own) if data is None else data


def datasets_for(
    team: Team, sources: Sources, scratch: Path, say: Callable[[str], Any], progress: bool | None
) -> tuple[Dataset, Dataset | None]:
    """The rows to train on, and any that the user gave to validate with."""
    data = _converted_once(
        team, sources.table, scratch / "data", lambda: sources.load(scratch, say, progress)
    )
    validation = _converted_once(
        team,
        sources.validation,
        scratch / "validation",
        lambda: sources.load_validation(data, scratch),
    )
    return data, validation
