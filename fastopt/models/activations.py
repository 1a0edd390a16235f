"""The activations. Each is declared here and nowhere else.

A literal would turn float32 into float64, so constants are cast with `type(z)`.
"""

from fastopt.kernels import elementary
from fastopt.models.activation import Activation

# The dense layer applies this one itself.
relu = Activation("relu", lambda z: max(z, type(z)(0)), lambda z: type(z)(z > 0), one_sided=True)
tanh = Activation(
    "tanh",
    lambda z: elementary.tanh(z),
    lambda z: type(z)(1) - elementary.tanh(z) * elementary.tanh(z),
)
