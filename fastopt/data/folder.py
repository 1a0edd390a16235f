"""The dataset folder: plain .npy files, and a manifest that is written last."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from fastopt.support import storage
from fastopt.support.atomic import PARTIAL, claimed, replacing, sweep

MANIFEST = "dataset.json"
FORMAT = "fastopt dataset"
VERSION = 1
_JOURNAL = ".dataset-", ".journal"


def _files_of(manifest: dict[str, Any]) -> list[str]:
    return manifest["arrays"] + ([manifest["encoding"]] if "encoding" in manifest else [])


def read_manifest(folder: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(folder, MANIFEST)
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a dataset folder: it has no {MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > VERSION:
            raise ValueError(f"version {manifest['version']} needs a newer fastopt")
        if any(Path(name).name != name for name in _files_of(manifest)):
            raise ValueError("it names a file outside the folder")
        manifest["rows"] = int(manifest["rows"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a readable dataset manifest: {error}") from None
    return manifest


def _live_files(folder: Path) -> list[str]:
    return _files_of(read_manifest(folder)) if (folder / MANIFEST).exists() else []


def _settle(journal: Path) -> None:
    """Of the old and new files that a write listed, keep those that the manifest now names."""
    folder = journal.parent
    listed = set(journal.read_text(errors="replace").split("\n")[:-1]) & set(os.listdir(folder))
    if listed := listed - {MANIFEST, *_live_files(folder)}:
        # The new manifest must reach the disk before the old one's files leave it.
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            os.fsync(descriptor)
    for name in listed:
        (folder / name).unlink(missing_ok=True)
    sweep(folder, r"\..+\.", PARTIAL)


def _writers(folder: Path) -> int:
    """How many writes are under way. What killed ones have left is removed."""
    return len(sweep(folder, re.escape(_JOURNAL[0]), _JOURNAL[1], _settle))


def check_target(folder: Path, overwrite: bool, own_writes: int = 0) -> None:
    """Refuse a folder that is in use."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FileExistsError(f"{folder} exists and is not a folder")
    if _writers(folder) > own_writes:
        raise FileExistsError(f"another dataset is being written to {folder}")
    if not overwrite and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty: choose another folder, or ask to overwrite")
    _live_files(folder)


def _free_names(folder: Path, arrays: int) -> list[str]:
    """For each array and the encoding. The old dataset stays whole until the manifest changes."""
    stems = ["X", "y", *(f"array{index}" for index in range(2, arrays))][:arrays]
    forms = [*(stem + "{}.npy" for stem in stems), "encoding{}.safetensors"]
    candidates = ([form.format(f".{n}" if n else "") for form in forms] for n in count())
    return next(names for names in candidates if not any((folder / n).exists() for n in names))


def write_folder(
    folder: str | os.PathLike[str],
    chunks: Iterable[Sequence[np.ndarray]],
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    encoding: dict[str, Any] | None = None,
) -> None:
    """Write chunks of rows, each with one array for every file, as a dataset.

    Replacing the manifest is the one step that changes which dataset the folder holds. A journal
    lists the files of both, so that wherever the write is cut, the loser's can be removed.
    """
    folder = Path(folder)
    check_target(folder, overwrite)
    created, chunks = not folder.exists(), iter(chunks)
    if not (first := list(next(chunks, ()))):
        raise ValueError("there are no rows to write")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with claimed(folder, *_JOURNAL, _settle) as journal:
            check_target(folder, overwrite, own_writes=1)
            *names, encoding_name = new = _free_names(folder, len(first))
            journal.write("".join(f"{name}\n" for name in new + _live_files(folder)).encode())
            journal.flush()
            rows = _write_arrays([folder / name for name in names], first, chunks)
            manifest = {"format": FORMAT, "version": VERSION, "rows": rows, "arrays": names}
            if encoding is not None:
                storage.write(folder / encoding_name, encoding, "encoding")
                manifest["encoding"] = encoding_name
            text = json.dumps(manifest | {"metadata": dict(metadata or {})}, indent=1)
            with replacing(folder / MANIFEST) as file:
                file.write(text.encode())
    finally:
        if created and not any(folder.iterdir()):
            folder.rmdir()


def _write_arrays(paths: list[Path], first: list[Any], rest: Iterable[Sequence[np.ndarray]]) -> int:
    rows, layouts = 0, [(array.dtype, array.shape[1:]) for array in map(np.asarray, first)]
    with ExitStack() as stack:
        files = [stack.enter_context(replacing(path)) for path in paths]
        _write_headers(files, layouts, 0)
        for chunk in chain([first], rest):
            arrays = [np.asarray(array, order="C") for array in chunk]
            _check_chunk(arrays, layouts, rows)
            # A full disk makes write() raise; through a memory map it would kill the process.
            for file, array in zip(files, arrays, strict=True):
                file.write(array.reshape(-1).view(np.uint8))
            rows += len(arrays[0])
            first.clear()  # so that only one chunk is held at a time
        _write_headers(files, layouts, rows)
    return rows


def _check_chunk(arrays: list[np.ndarray], layouts: list[Any], row: int) -> None:
    if any(array.ndim == 0 or array.dtype.kind not in "biufc" for array in arrays):
        raise TypeError("a chunk must be a sequence of numeric arrays, such as (X, y)")
    found = [(array.dtype, array.shape[1:]) for array in arrays]
    if found != layouts:
        raise ValueError(f"the chunk at row {row} holds {found}, but the first held {layouts}")
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"the chunk at row {row} has arrays of lengths {list(map(len, arrays))}")


def _write_headers(files: list[Any], layouts: list[Any], rows: int) -> None:
    # NumPy pads a header so that the first axis can grow without moving the data.
    for file, (dtype, shape) in zip(files, layouts, strict=True):
        file.seek(0)
        header = {"descr": dtype.str, "fortran_order": False, "shape": (rows, *shape)}
        np.lib.format.write_array_header_1_0(file, header)
