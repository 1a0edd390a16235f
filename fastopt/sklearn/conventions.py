"""How scikit-learn names and scales each of our losses."""

from typing import NamedTuple

from fastopt.models.mlp import MLP, network_of


class Convention(NamedTuple):
    out_activation: str
    factor: float = 1.0  # it halves squared errors
    sums_outputs: bool = True  # in the loss that it reports; it always does in the gradient


CONVENTIONS = {
    "squared": Convention("identity", 0.5, sums_outputs=False),
    "logistic": Convention("logistic"),
    "softmax": Convention("softmax"),
}
LOSSES = {each.out_activation: loss for loss, each in CONVENTIONS.items()}


def convention_of(model: MLP) -> Convention:
    return CONVENTIONS[network_of(model).loss.name]


def gradient_scale(model: MLP) -> float:
    """Its gradient over ours, which is that of a plain mean."""
    return convention_of(model).factor * network_of(model).targets


def reported_scale(model: MLP) -> float:
    convention = convention_of(model)
    return gradient_scale(model) if convention.sums_outputs else convention.factor
