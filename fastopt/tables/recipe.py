"""Training settings that follow the size of the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastopt import schedules
from fastopt.data.dataset import Dataset
from fastopt.data.loader import Loader
from fastopt.models.mlp import MLP
from fastopt.optim import named as optimizers
from fastopt.optim.optimizer import Optimizer
from fastopt.train.loop import fit

# Each rule, its settings, and a rate that suits standardised features.
RULES: dict[str, tuple[Any, dict[str, Any], float]] = {
    "sgd": (optimizers.SGD, {}, 0.05),
    "momentum": (optimizers.Momentum, {}, 0.1),
    "adagrad": (optimizers.Adagrad, {}, 0.03),
    "rmsprop": (optimizers.RMSprop, {}, 0.002),
    "adam": (optimizers.Adam, {}, 0.003),
    "adamw": (optimizers.AdamW, {}, 0.003),
    "lion": (optimizers.Lion, {}, 0.0005),
}
_DECOUPLED = {"adamw": 0.01, "lion": 0.1}
SMALL_ROWS = 3000  # below this, a tenth of the rows is too few to stop early on


@dataclass
class Settings:
    """Whatever is None is filled in by `complete`."""

    optimizer: str = "adam"
    lr: Any = None
    batch_size: Any = None
    epochs: Any = None
    hidden: Any = None
    weight_decay: Any = None
    schedule: str = "cosine"
    decay_rate: float | None = None
    warmup: int | None = None
    seed: int = 0

    def complete(self, rows: int) -> "Settings":
        self.batch_size = self.batch_size or min(max(2 ** round(math.log2(rows / 500)), 32), 1024)
        # From 100 passes over a small table to 3 over 5M rows.
        self.epochs = self.epochs or min(max(round(7000 / math.sqrt(rows)), 2), 100)
        self.hidden = [128, 64] if self.hidden is None else self.hidden
        self.lr = RULES[self.optimizer][2] if self.lr is None else self.lr
        if self.weight_decay is None:
            # An L2 penalty is a prior on the weights, which counts for less as rows are added.
            self.weight_decay = _DECOUPLED.get(self.optimizer, 4 / rows)
        return self

    def rate(self, batches: int) -> Any:
        given = {} if self.decay_rate is None else {"decay_rate": self.decay_rate}
        if self.schedule in ("inverse-time", "exponential", "staircase"):
            stairs = {"epochs": max(self.epochs // 4, 1)} if self.schedule == "staircase" else {}
            make = getattr(schedules, self.schedule.replace("-", "_"))
            rate = make(self.lr, every=batches, **given, **stairs)
        elif given:
            raise ValueError(f"the {self.schedule} schedule has no decay rate")
        elif self.schedule == "cosine":
            rate = schedules.cosine(self.lr, max(self.epochs * batches - (self.warmup or 0), 1))
        else:
            rate = (
                self.lr if self.schedule == "constant" else schedules.inverse_sqrt(self.lr, batches)
            )
        return schedules.warmup(rate, self.warmup) if self.warmup else rate

    def build(self, model: MLP, data: Dataset) -> tuple[Optimizer, Loader]:
        loader = Loader(data, self.batch_size, seed=self.seed)
        named = model.named_params
        decayed = {"params": named["weights"], "weight_decay": self.weight_decay}
        groups = [decayed, {"params": named["biases"], "weight_decay": 0}]
        kind, options, _ = RULES[self.optimizer]
        return kind(groups, lr=self.rate(len(loader)), **options), loader


def cross_validated_decay(
    settings: Settings, make_model: Callable[[], MLP], data: Dataset
) -> float:
    """The best of five penalties over three folds. The data must be small: it is copied."""
    arrays, folds = data[:], np.arange(len(data)) % 3

    def loss(decay: float) -> float:
        total = 0.0
        for fold in range(3):
            kept, held_out = (
                Dataset(*(a[(folds == fold) == side] for a in arrays)) for side in (0, 1)
            )
            model, trial = (
                make_model(),
                replace(settings, weight_decay=decay * len(data) / len(kept)),
            )
            fit(model, *trial.build(model, kept), trial.epochs, progress=False)
            total += model.evaluate(held_out)["loss"]
        return total

    return min((settings.weight_decay * 4.0**power for power in range(-2, 3)), key=loss)
