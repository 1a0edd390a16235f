"""What a model's scores stand for: how they become predictions, and how those are judged."""

import numpy as np

from fastopt.models.metrics import Accuracy, BinaryAuc, Metric, Rmse


class Task:
    """Regression: a number for each output. Its predictions are its scores through the link."""

    noun, has_labels = "the target", False

    def targets(self, outputs: int) -> int:
        """How many a row has."""
        return outputs

    def classes(self, outputs: int) -> int:
        """How many there are, or 0 unless each row has one."""
        return 0

    def check_outputs(self, outputs: int) -> None:
        pass

    def decide(self, values: np.ndarray) -> np.ndarray:
        """A column for each target."""
        return values

    def metrics(self, rows: int, outputs: int) -> list[Metric]:
        return [Rmse()]


class Labels(Task):
    """A label from 0 to 1 for each output. A score above 0 means 1; the link gives its chance."""

    noun, has_labels = "the label", True

    def classes(self, outputs: int) -> int:
        return 2 if outputs == 1 else 0

    def decide(self, values: np.ndarray) -> np.ndarray:
        return (values > 0).astype(np.int64)

    def metrics(self, rows: int, outputs: int) -> list[Metric]:
        accuracy = Accuracy(lambda scores, y: (scores > 0) == (y > 0.5))
        return [accuracy, BinaryAuc(rows)] if outputs == 1 else [accuracy]


class Classes(Labels):
    """One of as many classes as there are outputs."""

    def targets(self, outputs: int) -> int:
        return 1

    def classes(self, outputs: int) -> int:
        return outputs

    def check_outputs(self, outputs: int) -> None:
        if outputs < 2:
            raise ValueError('softmax needs two outputs or more; with one, use loss="logistic"')

    def decide(self, values: np.ndarray) -> np.ndarray:
        return values.argmax(axis=1)[:, None]

    def metrics(self, rows: int, outputs: int) -> list[Metric]:
        return [Accuracy(lambda scores, y: self.decide(scores) == y)]


TASKS = {"regression": Task(), "labels": Labels(), "classes": Classes()}
