"""Writes that appear whole or not at all, and scratch space that no kill leaves behind for long.

Work in progress is marked by a locked file. The system drops the lock when its process ends,
however it ends, so the next writer can tell what was abandoned and remove it.
"""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

PARTIAL = ".partial"
_TOKEN = "[0-9a-f]{8}"

Tidy = Callable[[Path], None]


def sweep(folder: Path, prefix: str, suffix: str, tidy: Tidy | None = None) -> list[Path]:
    """Remove the abandoned claims of this kind, and return the live ones. `prefix` is a pattern."""
    pattern, live = re.compile(prefix + _TOKEN + re.escape(suffix), re.DOTALL), []
    with suppress(OSError):  # what cannot be read or removed is somebody else's
        for name in filter(pattern.fullmatch, os.listdir(folder)):
            with suppress(OSError), open(path := folder / name, "r+b") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    live.append(path)
                else:
                    _discard(path, tidy)
    return live


def _discard(path: Path, tidy: Tidy | None) -> None:
    if tidy and path.exists():
        tidy(path)
    path.unlink(missing_ok=True)


@contextmanager
def claimed(folder: Path, prefix: str, suffix: str, tidy: Tidy | None = None) -> Iterator[BinaryIO]:
    """A new, locked file. `tidy` runs before it is removed, by this process or by a later one."""
    sweep(folder, re.escape(prefix), suffix, tidy)
    while True:
        path = folder / f"{prefix}{secrets.token_hex(4)}{suffix}"
        with open(path, "xb") as file:
            try:
                with suppress(OSError):  # where there are no locks, nothing is ever swept
                    fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # or a sweep came before the lock
                    yield file
                    return
            finally:
                _discard(path, tidy)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` if the block ends without an error.

    Readers that have the old file open or mapped keep the old contents.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot write {path}: it exists and is not a regular file")
    with claimed(target.parent, f".{target.name[:50]}.", PARTIAL) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, target)


def _remove_scratch(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)


def sweep_scratch(parent: Path) -> None:
    sweep(parent, re.escape(".fastopt-"), ".lock", _remove_scratch)


@contextmanager
def scratch_folder(parent: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden folder for the length of a block."""
    with claimed(Path(parent), ".fastopt-", ".lock", _remove_scratch) as lock:
        folder = Path(lock.name).with_suffix("")
        folder.mkdir(0o700)
        yield folder
