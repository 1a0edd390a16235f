"""The default model and how it is trained. Settings follow the effort and the size of the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from fastopt import schedules
from fastopt.models.mlp import MLP
from fastopt.optim import named as optimizers
from fastopt.optim.optimizer import Optimizer
from fastopt.support.ranges import BELOW_ONE, NON_NEGATIVE, whole
from fastopt.tables.features.inputs import tables_of

_ADAM = {"betas": (0.9, 0.95)}
# Each rule, its settings, and a rate that suits the features.
RULES: dict[str, tuple[Any, dict[str, Any], float]] = {
    "sgd": (optimizers.SGD, {}, 0.05),
    "momentum": (optimizers.Momentum, {}, 0.1),
    "adagrad": (optimizers.Adagrad, {}, 0.03),
    "rmsprop": (optimizers.RMSprop, {}, 0.002),
    "adam": (optimizers.Adam, _ADAM, 0.003),
    "adamw": (optimizers.AdamW, _ADAM, 0.003),
    "lion": (optimizers.Lion, {"betas": (0.9, 0.99)}, 0.0005),
}
# The setting that `beta` stands for.
BETAS = {"momentum": "momentum", "rmsprop": "alpha"} | dict.fromkeys(
    ("adam", "adamw", "lion"), "betas"
)
SCHEDULES = "constant", "cosine", "inverse-time", "inverse-sqrt", "exponential", "staircase"
DECAYING = "inverse-time", "exponential", "staircase"  # the schedules that have a decay rate
_DECOUPLED = {"adamw": 0.08, "lion": 0.1}
# Times the rule's own rate.
_RATES = {"scales": 6.0, "embeddings": 0.2, "numeric_embeddings": 1.5}
SMALL_ROWS = 3000  # below this, a tenth of the rows is too few to stop early on


class Effort(NamedTuple):
    members: int
    hidden: list[int]
    epochs: int  # at most
    budget: float  # multiply-adds of the forward passes
    rows: float  # passes over the data stop at about so many


EFFORTS = {
    "fast": Effort(1, [128, 64], 80, 5e10, 3e6),
    "default": Effort(2, [128, 128, 128], 150, 6e11, 1e7),
    "best": Effort(6, [128, 128, 128], 250, 3e12, 4e7),
}


@dataclass
class Settings:
    """Whatever is None is filled in by `complete`."""

    effort: str = "default"
    optimizer: Any = None
    lr: Any = None
    batch_size: Any = None
    epochs: Any = None
    hidden: Any = None
    activation: Any = None
    members: Any = None
    dropout: Any = None
    weight_decay: Any = None
    schedule: Any = None
    decay_rate: float | None = None
    warmup: int | None = None
    patience: int | None = None
    seed: int = 0
    numeric_embeddings: Any = None
    sync_every: int | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        self.optimizer, self.activation = self.optimizer or "adamw", self.activation or "silu"
        self.schedule = self.schedule or "constant"
        for name, known in (("effort", EFFORTS), ("optimizer", RULES), ("schedule", SCHEDULES)):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, got {value!r}")
        for name in ("batch_size", "epochs", "members", "warmup", "patience", "sync_every"):
            if (value := getattr(self, name)) is not None:
                whole(name, value, 1)
        for name in ("lr", "weight_decay"):
            if (value := getattr(self, name)) is not None:
                NON_NEGATIVE.check(name, value)
        whole("seed", self.seed, 0)
        if self.beta is not None:
            BELOW_ONE.check("beta", self.beta)
            if self.optimizer not in BETAS:
                raise ValueError(f"{self.optimizer} keeps no average, so it has no beta")
        if self.decay_rate is not None and self.schedule not in DECAYING:
            raise ValueError(f"the {self.schedule} schedule has no decay rate")

    def complete(
        self, rows: int, inputs: int, features: Mapping[str, Any], classes: int
    ) -> "Settings":
        effort, curved = EFFORTS[self.effort], features["curved"]
        lavish = rows * 10 <= effort.rows
        if self.hidden is None:
            self.hidden = effort.hidden if lavish else EFFORTS["fast"].hidden
        self.hidden = [self.hidden] if isinstance(self.hidden, int) else list(self.hidden)
        if curved and self.hidden and self.numeric_embeddings is None:
            width = min(max((128 if lavish else 64) // curved, 2), 8)
            self.numeric_embeddings = min(max(rows // 60, 3), 48), width, curved
        if self.numeric_embeddings:
            inputs += self.numeric_embeddings[1] * curved
        inputs += sum(width for _, width in tables_of(features))
        work = sum(a * b for a, b in pairwise([inputs, *self.hidden, 1])) + 5000
        passes = effort.budget / (rows * work)
        members = effort.members * (2 if rows < SMALL_ROWS else 1) if self.hidden else 1
        self.members = self.members or max(min(members, int(passes // 6)), 1)
        most = min(passes / self.members, effort.rows / rows, effort.epochs)
        self.epochs = self.epochs or max(round(most), 1)
        self.batch_size = self.batch_size or min(max(2 ** round(math.log2(rows / 200)), 32), 1024)
        if self.dropout is None:  # with very few rows, a classifier soon grows too sure
            usual = 0.15 + 0.2 * min(200 / rows, 1) if classes else 0.04
            self.dropout = round(usual, 2) if self.hidden else 0.0
        self.lr = RULES[self.optimizer][2] if self.lr is None else self.lr
        if self.weight_decay is None:
            # An L2 penalty is a prior on the weights, which counts for less as rows are added.
            self.weight_decay = _DECOUPLED.get(self.optimizer, 1 / rows)
        return self

    def _rate(self, lr: float, batches: int) -> Any:
        given = {} if self.decay_rate is None else {"decay_rate": self.decay_rate}
        if self.schedule in DECAYING:
            stairs = {"epochs": max(self.epochs // 4, 1)} if self.schedule == "staircase" else {}
            make = getattr(schedules, self.schedule.replace("-", "_"))
            rate = make(lr, every=batches, **given, **stairs)
        elif self.schedule == "cosine":
            rate = schedules.cosine(lr, max(self.epochs * batches - (self.warmup or 0), 1))
        else:
            rate = lr if self.schedule == "constant" else schedules.inverse_sqrt(lr, batches)
        return schedules.warmup(rate, self.warmup) if self.warmup else rate

    def optimizer_for(
        self, model: MLP, batches: int, updates: int, unit: float = 1, averaged: bool = True
    ) -> Optimizer:
        """In an epoch a rank has so many `batches`, and makes so many `updates` from them.

        `unit` is the size of the scores, where the model does not learn them standardised.
        """
        named, groups = model.named_params, []
        for role, arrays in sorted(named.items(), key=lambda pair: pair[0] != "weights"):
            decay = self.weight_decay * {
                "biases": 0,
                "scales": 0,
                "numeric_embeddings": 2.0,
            }.get(role, 1)
            depth = (
                len(model.sizes) - 1 if role in ("weights", "biases") and unit != 1 else math.inf
            )
            for last, factor in ((False, 1), (True, unit)):
                chosen = [a for at, a in enumerate(arrays, 1) if (at % depth == 0) == last]
                rate = self._rate(self.lr * _RATES.get(role, 1) * factor, batches)
                groups += [{"params": chosen, "lr": rate, "weight_decay": decay / factor}] * bool(
                    chosen
                )
        kind, options, _ = RULES[self.optimizer]
        if self.beta is not None:
            name = BETAS[self.optimizer]
            options = options | {
                name: (self.beta, options[name][1]) if name in options else self.beta
            }
        # The average stands in for a decaying rate, so that any epoch may be the last.
        memory = min(max(self.epochs * updates / 40, 10), 3 * updates + 20)
        return kind(groups, self.lr, ema=1 - 1 / memory if averaged else None, **options)
