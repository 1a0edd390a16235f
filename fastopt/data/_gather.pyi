import numpy as np

from fastopt.data._order import Order

class Source:
    array: np.ndarray
    dtype: np.dtype
    shape: tuple[int, ...]
    def __init__(self, array: np.ndarray) -> None: ...

def advise(start: int, stop: int, needed: bool) -> None: ...
def gather(
    sources: tuple[Source, ...],
    order: Order,
    position: int,
    count: int,
    outputs: list[np.ndarray] | None = None,
) -> list[np.ndarray]: ...
