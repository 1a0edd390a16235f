"""Which stream an array's owner is working on now."""

import sys
from collections.abc import Iterable
from typing import Any

from fastopt.runtime._views import DeviceArray
from fastopt.runtime.cuda.allocators import library_of

DEFAULT, _LEGACY = 0, 1  # two names for one stream


def handle_of(stream: Any) -> int:
    """Of a torch, CuPy or Numba stream, or of a raw handle."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    try:
        handle = int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except (TypeError, ValueError):
        raise TypeError(f"stream must be a CUDA stream or its handle, got {stream!r}") from None
    return DEFAULT if handle == _LEGACY else handle


def current_streams(arrays: list[Any], device: int) -> list[int]:
    """The distinct streams of these arrays, with that of the first array first."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    found: list[Any] = []
    for kind in dict.fromkeys(map(type, arrays)):
        if torch and issubclass(kind, torch.Tensor):  # whose interface names no stream
            found.append(torch.cuda.current_stream(device))
        elif cupy and issubclass(kind, cupy.ndarray):
            found.append(cupy.cuda.get_current_stream(device))
        elif kind is not DeviceArray:
            found += _exported(array for array in arrays if type(array) is kind)
    return list(dict.fromkeys(map(handle_of, found))) or [DEFAULT]


def unordered(arrays: list[Any]) -> list[Any]:
    """Those whose memory, once dropped, might be reused before queued work has read it.

    Torch and CuPy order reuse on their streams. Holding their gradients would double the memory.
    """
    kinds = {k for k in set(map(type, arrays)) if k is not DeviceArray and not library_of(k)}
    return [array for array in arrays if type(array) in kinds] if kinds else []


def _exported(arrays: Iterable[Any]) -> list[int]:
    return [array.__cuda_array_interface__.get("stream") or DEFAULT for array in arrays]
