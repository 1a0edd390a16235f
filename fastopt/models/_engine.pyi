import numpy as np

from fastopt.data._gather import Source
from fastopt.data._order import Order
from fastopt.models.workspace import Workspace

TILE_ROWS: int
STAGES: tuple[int, int, int, int, int]
PLAN_FIELDS: tuple[str, ...]
OP_FIELDS: tuple[str, ...]

class Engine:
    piece_rows: int
    workspace: Workspace
    def __init__(self, workspace: Workspace) -> None: ...
    def bind(
        self,
        sources: tuple[Source, ...],
        order: Order,
        scaling: tuple[np.ndarray | None, np.ndarray | None],
        target_scaling: tuple[np.ndarray | None, np.ndarray | None],
        class_weights: np.ndarray | None,
        idle: list[Engine],
    ) -> None: ...
    def __enter__(self) -> Engine: ...
    def __exit__(self, *_: object) -> None: ...
    def gradient(
        self, position: int, count: int, scale: float, step: int = -1
    ) -> tuple[float, bool]: ...
    def forward(self, position: int, out: np.ndarray, linked: bool) -> float: ...
