from typing import Any

import numpy as np

from fastopt.kernels.variant import Variant

FIELDS: tuple[str, ...]
ROW_WORDS: int
MAX_SLOTS: int

class Table:
    device: int
    groups: list[tuple[Variant, np.ndarray]]
    owners: list[Any]
    def add(
        self,
        variant: Variant | None,
        settings: np.ndarray,
        names: Any,
        params: list[Any],
        grads: list[Any],
        states: list[list[Any]],
        steps: list[int] | int,
    ) -> None: ...
    def check(self) -> None: ...
    def mark_written(self) -> None: ...
    def export(self) -> tuple[np.ndarray, np.ndarray]: ...
