import numpy as np

from fastopt.data._gather import Source
from fastopt.data._order import Order

def moments(
    source: Source, order: Order, position: int, count: int, center: np.ndarray
) -> np.ndarray: ...
def converted(
    source: Source, order: Order, position: int, count: int, out: np.ndarray | None = None
) -> np.ndarray: ...
