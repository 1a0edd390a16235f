"""What an `MLP` is made of, apart from the values of its parameters."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from fastopt.models import activations, losses
from fastopt.models.activation import Activation
from fastopt.models.dense import Dense
from fastopt.models.dropout import Dropout
from fastopt.models.input_scale import InputScale
from fastopt.models.layer import Layer
from fastopt.models.loss import Loss
from fastopt.support.ranges import BELOW_ONE, whole

Declared = TypeVar("Declared", Loss, Activation)

MOST_MEMBERS = 1024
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


def _is_ours(declared: Loss | Activation) -> bool:
    """Whether its name, with any settings, is enough to make it again."""
    if isinstance(declared, Activation):
        return ACTIVATIONS.get(declared.name) == declared
    known = LOSSES.get(declared.name)
    return known is declared or (
        known is not None and replace(known, settings=declared.settings) == declared
    )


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
    dropout: float = 0.0
    input_scale: bool = False
    members: int = 1
    seed: int = 0  # of dropout's masks

    @classmethod
    def checked(
        cls,
        sizes: Sequence[int],
        loss: Any,
        activation: Any,
        dtype: Any,
        dropout: float = 0.0,
        input_scale: bool = False,
        members: int = 1,
        seed: int = 0,
    ) -> "Architecture":
        sizes = tuple(whole("each size", size, 1) for size in sizes)
        loss = _chosen("loss", loss, Loss, LOSSES)
        activation = _chosen("activation", activation, Activation, ACTIVATIONS)
        if (name := np.dtype(dtype).name) not in ("float32", "float64"):
            raise ValueError(f"dtype must be one of float32, float64, got {name!r}")
        if len(sizes) < 2:
            raise ValueError(f"sizes must list inputs and outputs at least, got {list(sizes)}")
        loss.kind.check_outputs(sizes[-1])
        if (dropout := BELOW_ONE.check("dropout", dropout)) and len(sizes) == 2:
            raise ValueError("dropout needs a hidden layer")
        if input_scale not in (True, False):
            raise TypeError(f"input_scale must be True or False, got {input_scale!r}")
        members, seed = whole("members", members, 1, MOST_MEMBERS), whole("seed", seed, 0)
        options = dropout, bool(input_scale), members, seed if dropout else 0
        return cls(sizes, loss, activation, np.dtype(name), *options)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that have defaults, where they differ from them."""
        pairs = ((each, getattr(self, each.name)) for each in _OPTIONS)
        return {each.name: value for each, value in pairs if value != each.default}

    @property
    def own(self) -> dict[str, Loss | Activation]:
        """Its loss and activation, if they are the user's."""
        both: dict[str, Loss | Activation] = {"loss": self.loss, "activation": self.activation}
        return {what: each for what, each in both.items() if not _is_ours(each)}

    def __str__(self) -> str:
        shown = {"loss": as_given(self.loss), "activation": as_given(self.activation)}
        shown |= {"dtype": self.dtype.name, **self.options}
        return f"MLP({list(self.sizes)}, {', '.join(f'{k}={v!r}' for k, v in shown.items())})"

    def layers(self, member: int) -> list[Layer]:
        """From the inputs to the scores."""
        *hidden, last = pairwise(self.sizes)
        fused, one_sided = self.activation is activations.relu, self.activation.one_sided
        layers: list[Layer] = [InputScale(self.sizes[0])] if self.input_scale else []
        for depth, (inputs, outputs) in enumerate(hidden):
            layers.append(Dense(inputs, outputs, one_sided=one_sided, rectifies=fused))
            layers += [] if fused else [self.activation]
            if self.dropout:
                keys = np.random.SeedSequence(self.seed, spawn_key=(member, depth))
                layers.append(Dropout(self.dropout, int(keys.generate_state(1, np.uint64)[0]) // 2))
        return [*layers, Dense(*last, is_last=True)]


_OPTIONS = [each for each in fields(Architecture) if each.default is not MISSING]
