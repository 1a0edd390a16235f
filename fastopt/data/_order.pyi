from collections.abc import Sequence

import numpy as np

class Order:
    def __init__(
        self,
        size: int,
        stages: Sequence[tuple[int, int, str | None]] = (),
        first: int = 0,
        stride: int = 1,
    ) -> None: ...
    def rows(self, position: int, count: int) -> np.ndarray: ...
