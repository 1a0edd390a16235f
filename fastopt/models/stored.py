"""A network as plain values and arrays, for files, checkpoints and pickles."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastopt.models.architecture import LOSSES, Architecture
from fastopt.models.network import Network
from fastopt.models.standardize import Scaling


def learnt_of(network: Network, copied: bool = False, largest: float = math.inf) -> dict[str, Any]:
    """What training changes: the arrays of each role, and the scaling and knots of the inputs.

    An array of more than `largest` bytes is left out, and None stands in its place.
    """
    learnt: dict[str, Any] = {
        role: [None if a.nbytes > largest else a.copy() if copied else a for a in each]
        for role, each in network.by_role.items()
    }
    if network.architecture.numeric_embeddings:
        learnt["knots"] = network.knots
    return learnt | {"scaling": network.scaling and Scaling(*network.scaling)._asdict()}


def restore(network: Network, learnt: Mapping[str, Any], partly: bool = False) -> None:
    pairs = [
        pair
        for role, own in network.by_role.items()
        for pair in zip(own, learnt[role], strict=True)
        if not (partly and pair[1] is None)
    ]
    columns, pieces, _ = network.architecture.numeric_shape
    knots = learnt["knots"] if columns else None
    misfit = knots is not None and np.shape(knots) != (columns, pieces + 1)
    if misfit or any(param.shape != np.shape(value) for param, value in pairs):
        raise ValueError("the shapes of its layers do not fit together")
    for param, value in pairs:
        param[...] = value
    network.scaling, network.knots = learnt["scaling"] and Scaling(**learnt["scaling"]), knots


def state_of(network: Network) -> dict[str, Any]:
    """A loss or an activation is stored by name; "own" has the behaviour of the user's own."""
    made = network.architecture
    return learnt_of(network) | {
        "sizes": made.sizes,
        "loss": made.loss.name,
        "loss_settings": made.loss.settings,
        "activation": made.activation.name,
        "options": made.options,
        "own": {what: np.array(each.behaviour()) for what, each in made.own.items()},
        "encoding": network.encoding,
        **({"recipe": network.recipe} if network.recipe else {}),
        "target_scaling": network.target_scaling and network.target_scaling._asdict(),
    }


def check_declarations(state: Mapping[str, Any], declared: Mapping[str, Any]) -> None:
    for what, given in declared.items():
        if given is None and what in state.get("own", ()):
            raise ValueError(f"its {what}, {state[what]}, is your own: give it again as {what}=")
        if given is not None and getattr(given, "name", given) != state[what]:
            raise ValueError(f"its {what} is {state[what]}, not {given}")


def network_from(state: Mapping[str, Any], declared: Mapping[str, Any]) -> Network:
    """`declared` has the user's own loss and activation, if the state lists any."""
    weights, own = state["weights"], {what: declared[what] for what in state.get("own", ())}
    sizes = state.get("sizes") or [len(weights[0]), *map(len, state["biases"])]  # in version 1
    loss = own.get("loss") or LOSSES[state["loss"]]
    if (settings := tuple(state.get("loss_settings", loss.settings))) != loss.settings:
        loss = replace(loss, settings=settings)
    activation = own.get("activation", state["activation"])
    options = state.get("options", {})
    network = Network(Architecture.checked(sizes, loss, activation, weights[0].dtype, **options))
    for what, each in network.architecture.own.items():
        now, then = each.behaviour(), state["own"][what]
        if len(now) != len(then) or not np.allclose(now, then, 1e-6, 1e-9, equal_nan=True):
            raise ValueError(f"this {what}, {each.name}, gives other values than when it was saved")
    restore(network, state)
    network.encoding, targets = state["encoding"], state.get("target_scaling")
    network.recipe = state.get("recipe")
    network.target_scaling = targets and Scaling(**targets)
    return network
