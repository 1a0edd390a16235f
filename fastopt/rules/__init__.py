"""The update rules, a file for each family. Their mathematics is written nowhere else.

An `apply` function does no arithmetic with literals, which would turn float32 into float64.
"""

from fastopt.rules.adaptive import adagrad, rmsprop
from fastopt.rules.definition import Rule, Slot
from fastopt.rules.descent import momentum, sgd
from fastopt.rules.moments import adam, adamw
from fastopt.rules.signs import lion
from fastopt.support.moved import forwarding
from fastopt.support.ranges import BelowOne, NonNegative, UpToOne
from fastopt.support.scalar import scalar

__all__ = [
    "BelowOne",
    "NonNegative",
    "Rule",
    "Slot",
    "UpToOne",
    "adagrad",
    "adam",
    "adamw",
    "lion",
    "momentum",
    "rmsprop",
    "scalar",
    "sgd",
]
__getattr__ = forwarding(__name__)
