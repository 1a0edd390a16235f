"""The losses. Each is declared here and nowhere else.

A literal would turn float32 into float64, so constants are cast with `type(z)`.
"""

from fastopt.kernels.elementary import exp, exp_negative, log1p_fraction, sigmoid
from fastopt.models.loss import Loss
from fastopt.models.softmax import Softmax
from fastopt.support.ranges import BelowOne, Positive, UpToOne
from fastopt.support.scalar import scalar

squared = Loss("squared", lambda z, y: (z - y) * (z - y), lambda z, y: (z - y) + (z - y))


def _huber(z: float, y: float, delta: Positive = 1.0) -> float:
    half, distance = type(z)(0.5), abs(z - y)
    return half * distance * distance if distance <= delta else delta * (distance - half * delta)


huber = Loss("huber", _huber, lambda z, y, delta: min(max(z - y, -delta), delta))


def _pinball(z: float, y: float, q: UpToOne = 0.5) -> float:
    return (y - z) * (q if y > z else q - type(z)(1))


quantile = Loss("quantile", _pinball, lambda z, y, q: type(z)(z >= y) - q)

poisson = Loss(
    "poisson",
    lambda z, y: exp(z) - y * z,
    lambda z, y: exp(z) - y,
    link=lambda z: exp(z),
    accepts=lambda y: y >= 0,
    needs="targets of 0 or more",
)

gamma = Loss(
    "gamma",
    lambda z, y: y * exp(-z) + z,
    lambda z, y: type(z)(1) - y * exp(-z),
    link=lambda z: exp(z),
    accepts=lambda y: y > 0,
    needs="targets above 0",
)


@scalar
def _smoothed(y: float, smoothing: float) -> float:
    return y + smoothing * (type(y)(0.5) - y)


def _cross_entropy(z: float, y: float, smoothing: BelowOne = 0.0) -> float:
    y = _smoothed(y, smoothing)
    return (z * (type(z)(1) - y) if z > 0 else -z * y) + log1p_fraction(exp_negative(-abs(z)))


logistic = Loss(
    "logistic",
    _cross_entropy,
    lambda z, y, smoothing: sigmoid(z) - _smoothed(y, smoothing),
    link=lambda z: sigmoid(z),
    accepts=lambda y: (y >= 0) & (y <= 1),
    needs="labels from 0 to 1",
    task="labels",
)

softmax = Softmax()
