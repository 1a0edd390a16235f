"""What an `MLP` is made of, apart from the values of its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from fastopt.models import activations, losses
from fastopt.models.activation import Activation
from fastopt.models.dense import Dense
from fastopt.models.layer import Layer
from fastopt.models.loss import Loss
from fastopt.support.ranges import whole

Declared = TypeVar("Declared", Loss, Activation)

LOSSES = {each.name: each for each in vars(losses).values() if isinstance(each, Loss)}
ACTIVATIONS = {
    each.name: each for each in vars(activations).values() if isinstance(each, Activation)
}


def _chosen(what: str, given: Any, kind: type[Declared], known: dict[str, Declared]) -> Declared:
    if isinstance(given, kind):
        return given
    if not (isinstance(given, str) and given in known):
        choices = ", ".join(sorted(known))
        raise ValueError(f"{what} must be one of {choices} or a {kind.__name__}, got {given!r}")
    return known[given]


def is_ours(declared: Loss | Activation) -> bool:
    """Whether its name, with any settings, is enough to make it again."""
    if isinstance(declared, Activation):
        return ACTIVATIONS.get(declared.name) == declared
    known = LOSSES.get(declared.name)
    return known is not None and replace(known, settings=declared.settings) == declared


def as_given(declared: Loss | Activation) -> Any:
    """Its name, if that says it all."""
    known = ACTIVATIONS if isinstance(declared, Activation) else LOSSES
    return declared.name if known.get(declared.name) == declared else declared


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    loss: Loss
    activation: Activation
    dtype: np.dtype

    @classmethod
    def checked(
        cls, sizes: Sequence[int], loss: Any, activation: Any, dtype: Any
    ) -> "Architecture":
        sizes = tuple(whole("each size", size, 1) for size in sizes)
        loss = _chosen("loss", loss, Loss, LOSSES)
        activation = _chosen("activation", activation, Activation, ACTIVATIONS)
        if (name := np.dtype(dtype).name) not in ("float32", "float64"):
            raise ValueError(f"dtype must be one of float32, float64, got {name!r}")
        if len(sizes) < 2:
            raise ValueError(f"sizes must list inputs and outputs at least, got {list(sizes)}")
        loss.kind.check_outputs(sizes[-1])
        return cls(sizes, loss, activation, np.dtype(name))

    def __str__(self) -> str:
        options = {"loss": as_given(self.loss), "activation": as_given(self.activation)}
        options["dtype"] = self.dtype.name
        return f"MLP({list(self.sizes)}, {', '.join(f'{k}={v!r}' for k, v in options.items())})"

    def members_layers(self) -> list[list[Layer]]:
        """For each member, its layers from the inputs to the scores."""
        *hidden, last = pairwise(self.sizes)
        fused = self.activation is activations.relu
        layers: list[Layer] = []
        for inputs, outputs in hidden:
            layers.append(
                Dense(inputs, outputs, one_sided=self.activation.one_sided, rectifies=fused)
            )
            layers += [] if fused else [self.activation]
        return [[*layers, Dense(*last, is_last=True)]]
