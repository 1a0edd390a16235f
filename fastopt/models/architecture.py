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
from fastopt.models.embedding import Embedding, Widen
from fastopt.models.input_scale import InputScale
from fastopt.models.layer import Layer
from fastopt.models.loss import Loss
from fastopt.models.numeric_embedding import NumericEmbedding
from fastopt.models.sparse_product import SparseProduct
from fastopt.support.ranges import BELOW_ONE, whole

Declared = TypeVar("Declared", Loss, Activation)

MOST_MEMBERS = MOST_PIECES = 1024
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


def _pair(what: str, given: Any, first: str, most: int) -> tuple[int, int]:
    try:
        count, width = given
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a pair ({first}, width), got {given!r}") from None
    return whole(f"the {first} of {what}", count, 1, most), whole(f"the width of {what}", width, 1)


def _numeric(given: Any, inputs: int) -> tuple[int, ...]:
    if inputs == 0:
        raise ValueError("numeric_embeddings are of the features, and sizes[0] is 0")
    pair, columns = (given[:2], given[2:]) if np.shape(given) == (3,) else (given, ())
    counts = [whole("the columns of numeric_embeddings", count, 1, inputs) for count in columns]
    return *_pair("numeric_embeddings", pair, "pieces", MOST_PIECES), *counts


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
    embeddings: tuple[tuple[int, int], ...] = ()
    numeric_embeddings: tuple[int, ...] | None = None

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
        embeddings: Any = (),
        numeric_embeddings: Any = None,
    ) -> "Architecture":
        listed = enumerate(() if embeddings is None else embeddings)
        tables = tuple(_pair(f"embedding {at}", each, "count", 2**53) for at, each in listed)
        if numeric_embeddings is not None:
            numeric_embeddings = _numeric(numeric_embeddings, sizes[0])
        needs_inputs = not tables or input_scale or numeric_embeddings
        sizes = tuple(
            whole("each size", n, int(bool(at or needs_inputs))) for at, n in enumerate(sizes)
        )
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
        return cls(sizes, loss, activation, np.dtype(name), *options, tables, numeric_embeddings)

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

    @property
    def numeric_shape(self) -> tuple[int, int, int]:
        """The columns that have numeric embeddings, their pieces, and their width."""
        pieces, width, *columns = self.numeric_embeddings or (0, 0, 0)
        return columns[0] if columns else self.sizes[0], pieces, width

    @property
    def embedded(self) -> int:
        """How many values the embeddings set beside the inputs."""
        columns, _, numeric = self.numeric_shape
        return columns * numeric + sum(width for _, width in self.embeddings)

    @property
    def can_skip_zeros(self) -> bool:
        """Whether the inputs go to the first dense layer and nowhere else."""
        return not (self.input_scale or self.numeric_embeddings)

    def _input_layers(self, inputs: int) -> list[Layer]:
        layers: list[Layer] = [InputScale(inputs)] if self.input_scale else []
        layers += [Widen(self.embedded)] if self.embedded else []
        column = inputs
        if self.numeric_embeddings:
            layers.append(numeric := NumericEmbedding(*self.numeric_shape, column))
            column += numeric.inputs * numeric.width
        for field, (count, width) in enumerate(self.embeddings):
            layers.append(Embedding(field, count, width, column))
            column += width
        return layers

    def layers(self, member: int, sparse: bool = False) -> list[Layer]:
        """From the inputs to the scores. `sparse` inputs change the layers, not the parameters."""
        skipped = self.sizes[0] * sparse
        layers = self._input_layers(self.sizes[0] - skipped)
        widths = self.sizes[0] - skipped + self.embedded, *self.sizes[1:]
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            last = depth == len(widths) - 2
            fused = self.activation is activations.relu and not last
            dense = Dense(inputs, outputs, last, self.activation.one_sided and not last, fused)
            if sparse and not depth:
                layers.append(replace(dense, rectifies=False, skipped=skipped))
                layers.append(SparseProduct(outputs, fused))
            else:
                layers.append(dense)
            layers += [] if fused or last else [self.activation]
            if self.dropout and not last:
                keys = np.random.SeedSequence(self.seed, spawn_key=(member, depth))
                layers.append(Dropout(self.dropout, int(keys.generate_state(1, np.uint64)[0]) // 2))
        return layers


_OPTIONS = [each for each in fields(Architecture) if each.default is not MISSING]
