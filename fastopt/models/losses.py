"""The losses. Each is declared here and nowhere else.

A literal would turn float32 into float64, so constants are cast with `type(z)`.
"""

from fastopt.kernels.elementary import exp_negative, log1p_fraction, sigmoid
from fastopt.models.loss import Loss
from fastopt.models.softmax import Softmax

squared = Loss("squared", lambda z, y: (z - y) * (z - y), lambda z, y: (z - y) + (z - y))


def _cross_entropy(z: float, y: float) -> float:
    return (z * (type(z)(1) - y) if z > 0 else -z * y) + log1p_fraction(exp_negative(-abs(z)))


logistic = Loss(
    "logistic",
    _cross_entropy,
    lambda z, y: sigmoid(z) - y,
    link=lambda z: sigmoid(z),
    accepts=lambda y: (y >= 0) & (y <= 1),
    needs="labels from 0 to 1",
    task="labels",
)

softmax = Softmax()
