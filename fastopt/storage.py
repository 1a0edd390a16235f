"""Nested plain values and arrays in one safetensors file. Nothing is ever unpickled."""

import json
import os
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fastopt.atomic import replacing

VERSION = 1
_TENSOR = "$tensor"


def write(path: str | os.PathLike[str], contents: dict[str, Any], kind: str = "model") -> None:
    """Arrays become tensors named by their place, such as "model.W1"; the rest becomes JSON."""
    tensors: dict[str, np.ndarray] = {}

    def detach(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray):
            tensors[place[1:]] = np.asarray(value, order="C")
            return {_TENSOR: place[1:]}
        if isinstance(value, dict):
            return {key: detach(item, f"{place}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [detach(item, f"{place}.{index}") for index, item in enumerate(value)]
        return value

    text = json.dumps(detach(contents, ""))
    with replacing(path) as file:
        file.write(
            save(tensors, {"format": f"fastopt {kind}", "version": str(VERSION), "contents": text})
        )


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
            return json.loads(
                metadata["contents"],
                object_hook=lambda item: (
                    file.get_tensor(item[_TENSOR]) if _TENSOR in item else item
                ),
            )
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a readable fastopt {kind}: {error}") from None
