"""The dataset folder: plain .npy files, and a manifest that is written last."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fastopt import storage
from fastopt.atomic import replacing

MANIFEST = "dataset.json"
FORMAT = "fastopt dataset"
VERSION = 1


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


def check_target(folder: Path, overwrite: bool) -> list[str]:
    """Refuse a folder that is in use. Returns the files of the dataset to be replaced."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise FileExistsError(f"{folder} exists and is not a folder")
    if not overwrite and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty: choose another folder, or ask to overwrite")
    return _files_of(read_manifest(folder)) if (folder / MANIFEST).exists() else []


def _free_names(folder: Path, arrays: int) -> list[str]:
    """Names that no file has, so that the old dataset stays whole until the manifest changes."""
    stems = ["X", "y", *(f"array{index}" for index in range(2, arrays))][:arrays]
    candidates = ([f"{stem}{f'.{n}' if n else ''}.npy" for stem in stems] for n in count())
    return next(names for names in candidates if not any((folder / n).exists() for n in names))


def write_folder(
    folder: str | os.PathLike[str],
    chunks: Iterable[Sequence[np.ndarray]],
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    encoding: dict[str, Any] | None = None,
) -> None:
    """Write chunks of rows, each with one array for every file, as a dataset."""
    folder = Path(folder)
    replaced = check_target(folder, overwrite)
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    names: list[str] = []
    try:
        rows = _write_arrays(folder, chunks, names)
        manifest = {"format": FORMAT, "version": VERSION, "rows": rows, "arrays": names[:]}
        if encoding is not None:
            names.append(names[0].replace("X", "encoding").replace(".npy", ".safetensors"))
            storage.write(folder / names[-1], encoding, "encoding")
            manifest["encoding"] = names[-1]
        text = json.dumps(manifest | {"metadata": dict(metadata or {})}, indent=1)
        with replacing(folder / MANIFEST) as file:
            file.write(text.encode())
    except BaseException:
        for name in names:
            (folder / name).unlink(missing_ok=True)
        if created and not any(folder.iterdir()):
            folder.rmdir()
        raise
    for name in set(replaced) - set(names):
        (folder / name).unlink(missing_ok=True)


def _write_arrays(folder: Path, chunks: Iterable[Sequence[np.ndarray]], names: list[str]) -> int:
    rows, files, layouts = 0, [], None
    with ExitStack() as stack:
        for chunk in chunks:
            arrays = [np.asarray(array, order="C") for array in chunk]
            if layouts is None:
                layouts = [(array.dtype, array.shape[1:]) for array in arrays]
                names += _free_names(folder, len(arrays))
                files = [stack.enter_context(replacing(folder / name)) for name in names]
                _write_headers(files, layouts, 0)
            _check_chunk(arrays, layouts, rows)
            # A full disk makes write() raise; through a memory map it would kill the process.
            for file, array in zip(files, arrays, strict=True):
                file.write(array.reshape(-1).view(np.uint8))
            rows += len(arrays[0])
        if not layouts:
            raise ValueError("there are no rows to write")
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
