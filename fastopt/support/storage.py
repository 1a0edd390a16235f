"""Nested plain values and arrays in one safetensors file. Nothing is ever unpickled."""

import io
import json
import os
from typing import IO, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load
from xxhash import xxh3_64

from fastopt.support.atomic import replacing

VERSION = 2  # version 1 had no checksum
_TENSOR = "$tensor"


def _checksum(text: str, tensors: dict[str, np.ndarray]) -> str:
    digest = xxh3_64(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _split(contents: Any) -> tuple[str, dict[str, np.ndarray]]:
    """Arrays become tensors named by their place, such as "model.W1"; the rest becomes JSON."""
    tensors: dict[str, np.ndarray] = {}

    def detach(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray):
            tensors[place[1:]] = np.asarray(value, value.dtype.newbyteorder("<"), "C")
            return {_TENSOR: place[1:]}
        if isinstance(value, dict):
            return {key: detach(item, f"{place}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [detach(item, f"{place}.{index}") for index, item in enumerate(value)]
        return value

    return json.dumps(detach(contents, "")), tensors


def digest(contents: Any) -> str:
    return _checksum(*_split(contents))


def _stream(file: IO[bytes], tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """The library's writers would hold two copies of the whole file, or replace our locked one."""
    widest_first = sorted(tensors.items(), key=lambda pair: -pair[1].itemsize)  # keeps all aligned
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in widest_first:
        kind = (
            "BOOL" if tensor.dtype == bool else f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        )
        header[name] = {
            "dtype": kind,
            "shape": tensor.shape,
            "data_offsets": [end, end + tensor.nbytes],
        }
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in widest_first:
        file.write(tensor.reshape(-1).view(np.uint8).data)


def _joined(text: str, tensors: dict[str, np.ndarray]) -> Any:
    return json.loads(
        text, object_hook=lambda item: tensors[item[_TENSOR]] if _TENSOR in item else item
    )


def to_bytes(contents: Any) -> bytes:
    """For another process."""
    text, tensors = _split([contents])
    _stream(file := io.BytesIO(), tensors | {"": np.frombuffer(text.encode(), np.uint8)}, {})
    return file.getvalue()


def from_bytes(message: bytes | bytearray) -> Any:
    tensors = load(bytes(message))
    return _joined(tensors[""].tobytes().decode(), tensors)[0]


def write(path: str | os.PathLike[str], contents: dict[str, Any], kind: str = "model") -> None:
    text, tensors = _split(contents)
    metadata = {"format": f"fastopt {kind}", "version": str(VERSION), "contents": text}
    with replacing(path) as file:
        _stream(file, tensors, metadata | {"checksum": _checksum(text, tensors)})


def read(path: str | os.PathLike[str], kind: str = "model") -> dict[str, Any]:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"fastopt {kind}":
                raise ValueError("it holds something else")
            if int(metadata["version"]) > VERSION:
                raise ValueError(f"its version, {metadata['version']}, needs a newer fastopt")
            text, names = metadata["contents"], file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        unchecked = metadata["version"] == "1" and "checksum" not in metadata
        if not unchecked and metadata.get("checksum") != _checksum(text, tensors):
            raise ValueError("it is damaged: its checksum does not match")
        return _joined(text, tensors)
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a readable fastopt {kind}: {error}") from None
