from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt.kernels.update._picks import Picker
from fastopt.kernels.update.variant import Variant

FIELDS: tuple[str, ...]
ROW_WORDS: int
BLOCK_ELEMENTS: int
MAX_SLOTS: int

class Worklist:
    device: int
    columns: int
    control: int
    first_address: int
    groups: list[tuple[Variant, np.ndarray]]
    owners: list[Any]
    pickers: list[Picker]
    def add(
        self,
        variant: Variant | None,
        settings: np.ndarray,
        names: Any,
        params: list[Any],
        grads: list[Any],
        states: list[list[Any]],
        steps: Any,
        salts: list[int] | None = None,
        moved_at: Callable[[int], Any] | None = None,
    ) -> None: ...
    def clip_with(self, owner: object, control: int) -> None: ...
    def __len__(self) -> int: ...
    def label(self, source: int) -> str: ...
    def transform(self, source: int) -> None: ...
    def check(self) -> None: ...
    def mark_written(self) -> None: ...
    def export(self) -> tuple[np.ndarray, np.ndarray]: ...
