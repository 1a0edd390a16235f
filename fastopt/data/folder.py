"""The dataset folder: plain .npy files, and a manifest that is written last."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from fastopt.data.sparse import is_sparse, stored_parts
from fastopt.support import storage
from fastopt.support.atomic import PARTIAL, claimed, replacing, sweep
from fastopt.support.options import option

MANIFEST = "dataset.json"
FORMAT = "fastopt dataset"
VERSION = 2  # adds ids, cells and sparse features; a folder with none is still written as version 1
_JOURNAL = ".dataset-", ".journal"


def _files_of(manifest: dict[str, Any]) -> list[str]:
    entries = manifest["sparse"]["entries"] if "sparse" in manifest else []
    return manifest["arrays"] + entries + ([manifest["encoding"]] if "encoding" in manifest else [])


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
        raise FileExistsError(
            f"{folder} is not empty: choose another folder, or give {option('overwrite', True)}"
        )
    _live_files(folder)


def stems_for(arrays: int, ids: bool = False, cells: bool = False) -> list[str]:
    stems = ["cells" if cells else "X", "y", *(f"array{index}" for index in range(2, arrays))]
    return stems[: arrays - ids] + ["ids"] * ids


def _free_names(folder: Path, stems: list[str]) -> list[str]:
    """For each array and the encoding. The old dataset stays whole until the manifest changes."""
    forms = [*(stem + "{}.npy" for stem in stems), "encoding{}.safetensors"]
    candidates = ([form.format(f".{n}" if n else "") for form in forms] for n in count())
    return next(names for names in candidates if not any((folder / n).exists() for n in names))


@contextmanager
def publishing(
    folder: Path, stems: list[str], overwrite: bool
) -> Iterator[tuple[list[Path], dict[str, Any]]]:
    """Gives a path for each array, and a manifest to fill, whose "encoding" is the thing itself.

    Replacing the manifest is the one step that changes which dataset the folder holds. A journal
    lists the files of both, so that wherever the write is cut, the loser's can be removed.
    """
    check_target(folder, overwrite)
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with claimed(folder, *_JOURNAL, _settle) as journal:
            check_target(folder, overwrite, own_writes=1)
            *names, encoding_name = new = _free_names(folder, stems)
            journal.write("".join(f"{name}\n" for name in new + _live_files(folder)).encode())
            journal.flush()
            manifest: dict[str, Any] = {"format": FORMAT, "version": 1, "arrays": names}
            yield [folder / name for name in names], manifest
            if manifest.keys() & {"ids", "cells", "sparse"}:
                manifest["version"] = VERSION
            if (encoding := manifest.pop("encoding", None)) is not None:
                storage.write(folder / encoding_name, encoding, "encoding")
                manifest["encoding"] = encoding_name
            text = json.dumps(manifest, indent=1)
            with replacing(folder / MANIFEST) as file:
                file.write(text.encode())
    finally:
        if created and not any(folder.iterdir()):
            folder.rmdir()


def write_folder(
    folder: str | os.PathLike[str],
    chunks: Iterable[Sequence[np.ndarray]],
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    encoding: dict[str, Any] | None = None,
    ids: bool = False,
    cells: bool = False,
) -> None:
    """Write chunks of rows, each with one array for every file, as a dataset."""
    check_target(Path(folder), overwrite)
    chunks = iter(chunks)
    if not (first := list(next(chunks, ()))):
        raise ValueError("there are no rows to write")
    if first[0] is None:
        raise TypeError("features with no columns are written as np.empty((rows, 0)), not None")
    if ids and (len(first) < 2 or np.asarray(first[-1]).dtype.kind not in "iu"):
        raise TypeError("with ids=True, each chunk must hold features first and integers last")
    arrays, width = len(first), first[0].shape[-1] if is_sparse(first[0]) else None
    stems = stems_for(arrays, ids, cells) + ["columns", "values"] * (width is not None)
    with publishing(Path(folder), stems, overwrite) as (paths, manifest):
        manifest["rows"] = _write_arrays(paths, first, chunks)
        manifest |= {"metadata": dict(metadata or {}), "encoding": encoding}
        manifest |= {name: True for name, has in (("ids", ids), ("cells", cells)) if has}
        if width is not None:
            names = manifest["arrays"]
            manifest["arrays"] = names[:arrays]
            manifest["sparse"] = {"width": width, "entries": names[arrays:]}


def _write_arrays(paths: list[Path], first: list[Any], rest: Iterable[Sequence[np.ndarray]]) -> int:
    expected, lengths = _describe(first, 0), np.zeros(len(paths), np.int64)
    layouts = [(array.dtype, array.shape[1:]) for array in _stored(first)]
    with ExitStack() as stack:
        files = [stack.enter_context(replacing(path)) for path in paths]
        _write_headers(files, layouts, lengths)
        for chunk in chain([first], rest):
            if (found := _describe(chunk, lengths[0])) != expected:
                raise ValueError(
                    f"the chunk at row {lengths[0]} holds {found}, but the first held {expected}"
                )
            # A full disk makes write() raise; through a memory map it would kill the process.
            for at, array in enumerate(_stored(chunk)):
                files[at].write(array.reshape(-1).view(np.uint8))
                lengths[at] += len(array)
            first.clear()  # so that only one chunk is held at a time
        _write_headers(files, layouts, lengths)
    return int(lengths[0])


def _stored(chunk: Sequence[Any]) -> list[np.ndarray]:
    """An array for each file."""
    first, *entries = stored_parts(chunk[0]) if is_sparse(chunk[0]) else (chunk[0],)
    return [np.asarray(array, order="C") for array in (first, *chunk[1:], *entries)]


def _describe(chunk: Sequence[Any], row: int) -> list[tuple[Any, ...]]:
    """What every chunk must agree on."""
    arrays = [a if at == 0 and is_sparse(a) else np.asarray(a) for at, a in enumerate(chunk)]
    if any(array.ndim == 0 or array.dtype.kind not in "biufc" for array in arrays):
        raise TypeError("a chunk must be a sequence of numeric arrays, such as (X, y)")
    if len(set(lengths := [array.shape[0] for array in arrays])) > 1:
        raise ValueError(f"the chunk at row {row} has arrays of lengths {lengths}")
    return [(array.dtype, array.shape[1:], *["sparse"] * is_sparse(array)) for array in arrays]


def write_header(file: Any, dtype: Any, shape: tuple[int, ...]) -> None:
    # NumPy pads a header so that the first axis can grow without moving the data.
    file.seek(0)
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _write_headers(files: list[Any], layouts: list[Any], lengths: np.ndarray) -> None:
    for file, (dtype, shape), rows in zip(files, layouts, lengths.tolist(), strict=True):
        write_header(file, dtype, (rows, *shape))
