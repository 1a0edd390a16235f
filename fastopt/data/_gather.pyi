from typing import Any

import numpy as np

from fastopt.data._order import Order

class Source:
    array: np.ndarray
    dtype: np.dtype
    shape: tuple[int, ...]
    matrix: Any
    row_bytes: int
    longest_row: int
    program: Any
    mapping: Any
    def __init__(
        self,
        array: np.ndarray,
        mapping: object = None,
        matrix: Any = None,
        program: Any = None,
        dtype: Any = "f",
    ) -> None: ...
    def check(self) -> None: ...

def gather(
    sources: tuple[Source, ...],
    order: Order,
    position: int,
    count: int,
    outputs: list[np.ndarray] | None = None,
    for_torch: bool = False,
) -> list[np.ndarray]: ...
