"""Matrix products by the library that owns the arrays: torch, NumPy or CuPy."""

import sys
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from fastopt.runtime.devices import HOST

_BAND = 256  # rows; narrower products run slower than they save


class ArrayProducts:
    """NumPy and CuPy. NumPy works out only half of a product of a matrix with its own transpose."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def empty(self, size: int, dtype: str, device: int) -> Any:
        if device == HOST:
            return np.empty(size, dtype)
        with self._library.cuda.Device(device):
            return self._library.empty(size, dtype)

    def working(self, x: Any) -> Any:
        return x

    def norm(self, x: Any) -> Any:
        return self._library.linalg.norm(x)

    def gram(self, x: Any) -> Any:
        return x @ x.T

    def quadratic(self, s: Any, b: float, c: float) -> Any:
        result = self.gram(s)
        result *= c
        result += b * s
        return result

    def affine(self, s: Any, x: Any, a: float) -> Any:
        result = s @ x
        result += a * x
        return result


class TorchProducts:
    """In bfloat16, as torch's own Muon. On the CPU, half of a symmetric product is copied."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._widens = self._torch.backends.cpu.get_cpu_capability() != "AVX512"

    def _operand(self, x: Any) -> Any:
        """Without AVX-512, torch multiplies bfloat16 about a hundred times slower than float32.

        It sums in float32 either way, so only the order of those sums differs.
        """
        return x.float() if self._widens and x.is_cpu else x

    def empty(self, size: int, dtype: str, device: int) -> Any:
        place = "cpu" if device == HOST else f"cuda:{device}"
        return self._torch.empty(size, dtype=getattr(self._torch, dtype), device=place)

    def working(self, x: Any) -> Any:
        return x.bfloat16()

    def norm(self, x: Any) -> Any:
        return x.norm()

    def _symmetric(self, x: Any, part: Any) -> Any:
        """part(rows, columns) gives a block of the result."""
        bands = min(len(x) // _BAND, 8) if x.is_cpu else 1
        if bands < 2:
            return part(slice(None), slice(None)).bfloat16()
        result = x.new_empty(len(x), len(x), dtype=self._torch.bfloat16)
        edges = [len(x) * band // bands // 32 * 32 for band in range(bands)]
        for low, high in pairwise([*edges, len(x)]):
            result[low:high, :high] = block = part(slice(low, high), slice(high))
            result[:low, low:high] = block[:, :low].T
        return result

    def gram(self, x: Any) -> Any:
        x = self._operand(x)
        return self._symmetric(x, lambda i, j: x[i] @ x[j].T)

    def quadratic(self, s: Any, b: float, c: float) -> Any:
        s = self._operand(s)
        return self._symmetric(s, lambda i, j: s[i, j].addmm(s[i], s[:, j], beta=b, alpha=c))

    def affine(self, s: Any, x: Any, a: float) -> Any:
        x = self._operand(x)
        return x.addmm(self._operand(s), x, beta=a).bfloat16()


@cache
def _products(library: str) -> Any:
    try:
        return TorchProducts() if library == "torch" else ArrayProducts(import_module(library))
    except ImportError:
        raise TypeError(
            "on a GPU, a rule with matrix products needs torch tensors, or CuPy"
        ) from None


def products_for(array: Any, device: int) -> Any:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(array, torch.Tensor)
    return _products("torch" if is_tensor else "numpy" if device == HOST else "cupy")
