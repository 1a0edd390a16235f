import numpy as np

from fastopt.kernels._table import Table
from fastopt.train._engine import Engine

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
        table: Table,
        rows: int,
        batch_size: int,
        batch: int,
        unit_weight: float,
    ) -> None: ...
    def advance(self, rates: np.ndarray, losses: np.ndarray) -> int: ...
