"""What `fit` raises when training blows up."""

from fastopt.support.moved import forwarding

__getattr__ = forwarding(__name__)


class DivergenceError(FloatingPointError):
    """Training blew up. `step` counts the optimizer's steps from 1."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


def diverged(step: int, symptom: str, lr: float) -> DivergenceError:
    return DivergenceError(
        f"training diverged at step {step}: {symptom}. Lower the learning rate (now {lr:g}), "
        "or standardize the features and scale the targets",
        step,
    )
