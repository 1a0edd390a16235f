import numpy as np

from fastopt.kernels.update._worklist import Worklist
from fastopt.models._engine import Engine

class Stepper:
    batch: int
    rows_done: int
    refused: bool
    refused_loss: float
    gradient_finite: bool
    loss_sum: float
    ceiling: float
    def __init__(
        self,
        engine: Engine,
        worklist: Worklist,
        rows: int,
        batch_size: int,
        batch: int,
        step: int,
        unit_weight: float,
        parts: int,
        touches: list[np.ndarray],
    ) -> None: ...
    def advance(self, rates: np.ndarray, losses: np.ndarray) -> int: ...
