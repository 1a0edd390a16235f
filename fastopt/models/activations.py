"""The activations. Each is declared here and nowhere else.

A literal would turn float32 into float64, so constants are cast with `type(z)`.
"""

import math

from fastopt.kernels import elementary
from fastopt.kernels.elementary import bell, normal_cdf, sigmoid
from fastopt.models.activation import Activation

_BELL_AREA = math.sqrt(2 * math.pi)

identity = Activation("identity", lambda z: z, lambda z: type(z)(1))
# The dense layer applies this one itself.
relu = Activation("relu", lambda z: max(z, type(z)(0)), lambda z: type(z)(z > 0), one_sided=True)
tanh = Activation(
    "tanh",
    lambda z: elementary.tanh(z),
    lambda z: type(z)(1) - elementary.tanh(z) * elementary.tanh(z),
)
logistic = Activation(
    "logistic", lambda z: sigmoid(z), lambda z: sigmoid(z) * (type(z)(1) - sigmoid(z))
)
silu = Activation(
    "silu",
    lambda z: z * sigmoid(z),
    lambda z: sigmoid(z) * (type(z)(1) + z * (type(z)(1) - sigmoid(z))),
    one_sided=True,
)
gelu = Activation(
    "gelu",
    lambda z: z * normal_cdf(z),
    lambda z: normal_cdf(z) + z * bell(z) * type(z)(1 / _BELL_AREA),
    one_sided=True,
)
