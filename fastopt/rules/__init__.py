"""The update rules, a file for each family. Their mathematics is written nowhere else.

An `apply` function does no arithmetic with literals, which would turn float32 into float64.
"""

from fastopt.rules.adaptive import adadelta, adagrad, rmsprop
from fastopt.rules.averaging import asgd, schedule_free_adamw
from fastopt.rules.definition import Otherwise, Rule
from fastopt.rules.descent import momentum, sgd
from fastopt.rules.moments import adam, adamax, adamw, nadam, radam
from fastopt.rules.orthogonal import muon
from fastopt.rules.parts import Matrix, Mean, Slot, Tensor
from fastopt.rules.relative import adafactor, lamb
from fastopt.rules.signs import lion, rprop
from fastopt.support.moved import forwarding
from fastopt.support.ranges import BelowOne, NonNegative, UpToOne
from fastopt.support.scalar import scalar

__all__ = [
    "BelowOne",
    "Matrix",
    "Mean",
    "NonNegative",
    "Otherwise",
    "Rule",
    "Slot",
    "Tensor",
    "UpToOne",
    "adadelta",
    "adafactor",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "asgd",
    "lamb",
    "lion",
    "momentum",
    "muon",
    "nadam",
    "radam",
    "rmsprop",
    "rprop",
    "scalar",
    "schedule_free_adamw",
    "sgd",
]
__getattr__ = forwarding(__name__)
