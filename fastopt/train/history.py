"""What `fit` records."""

from dataclasses import dataclass, field

import numpy as np

TRACE_POINTS = 2048


@dataclass
class History:
    """What `fit` returns. Lists have an entry for each epoch.

    Attributes:
        loss: The mean over an epoch's rows of the loss before each update.
        lr: The rate of its first step.
        seconds: Its training time, without validation.
        validation: A list for "loss" and for each metric.
        stopped_early: Whether `patience` or the callback ended training.
        steps: How many were taken.
    """

    loss: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    validation: dict[str, list[float]] = field(default_factory=dict)
    stopped_early: bool = False
    steps: int = 0
    trace_width: int = field(default=1, repr=False)
    trace_sums: np.ndarray = field(
        default_factory=lambda: np.zeros(TRACE_POINTS), repr=False, compare=False
    )

    @property
    def val_loss(self) -> list[float]:
        """The same as `validation["loss"]`."""
        return self.validation.get("loss", [])

    @property
    def best_epoch(self) -> int | None:
        """That of the lowest validation loss, counted from 0."""
        return int(np.argmin(self.val_loss)) if self.val_loss else None

    @property
    def trace(self) -> tuple[np.ndarray, np.ndarray]:
        """(steps, losses): the mean batch loss of each run of steps, in 2,048 points at most."""
        starts = np.arange(0, self.steps, self.trace_width)
        ends = np.minimum(starts + self.trace_width, self.steps)
        return ends, self.trace_sums[: len(ends)] / (ends - starts)

    def add_steps(self, losses: np.ndarray) -> None:
        while self.steps + len(losses) > TRACE_POINTS * self.trace_width:
            merged = self.trace_sums.reshape(-1, 2).sum(axis=1)
            self.trace_sums = np.concatenate((merged, np.zeros_like(merged)))
            self.trace_width *= 2
        if self.trace_width == 1:
            self.trace_sums[self.steps : self.steps + len(losses)] = losses
        else:
            steps = np.arange(self.steps, self.steps + len(losses))
            np.add.at(self.trace_sums, steps // self.trace_width, losses)
        self.steps += len(losses)
