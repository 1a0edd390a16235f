"""An element-wise rule as an Optax transformation, which also has the faster `step`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fastopt.jax._handler import MOST_SETTINGS
from fastopt.jax.call import call, register
from fastopt.kernels.update.formats import INT8, packed_bytes
from fastopt.kernels.update.variant import FIRST_SLOT, GRAD, PARAM, Spec
from fastopt.optim.clip import MOST_SKIPS, Clip
from fastopt.optim.functional import configure
from fastopt.rules.definition import AVERAGE, CARRIED, Rule

_CLIP = {"grad_norm": jnp.float32, "skipped": jnp.int32, "skipped_in_a_row": jnp.int32}


class State(NamedTuple):
    """The steps taken, and a pytree like the parameters for each of the rule's slots.

    With `clip_norm`, `slots` also has the numbers "grad_norm" and "skipped".
    As in Optax, there is no count when nothing depends on it: each array costs dispatch time.
    """

    count: jax.Array | None  # type: ignore[assignment]
    slots: dict[str, Any]


def varies(value: Any) -> bool:
    """Whether a setting is known only when the program runs: an array, or a schedule."""
    return isinstance(value, jax.Array) or (callable(value) and not isinstance(value, type))


class Optimizer(optax.GradientTransformationExtraArgs):
    """Any element-wise rule, with Optax's `init` and `update`, and the faster `step`.

    Args:
        rule: One of `fastopt.rules`, or your own.
        learning_rate: A number, an array or a function of the count.
        settings: Those of `fastopt.Optimizer`, as a dict.
        mask: What decays: a pytree prefix of booleans, or a function that gives one.
    """

    __slots__ = ()

    def __new__(cls, rule: Any, *arguments: Any, **keywords: Any) -> "Optimizer":
        if not isinstance(rule, Rule):  # JAX rebuilds a named tuple from its two fields
            return super().__new__(cls, rule, *arguments)
        steps = _Steps(rule, *arguments, **keywords)
        return super().__new__(cls, steps.init, steps.update)

    def step(self, params: Any, grads: Any, state: State) -> tuple[Any, State]:
        """The new parameters and state. To update in place, call it under `jit` and donate both.

        Args:
            params: A pytree of arrays.
            grads: One like it.
            state: From `init`, or from the last step.
        """
        return self.init.__self__.run(params, grads, state, gives_change=False)

    def averaged(self, params: Any, state: State) -> Any:
        """The average of `ema`, or else the rule's own, in the parameters' dtypes.

        Args:
            params: The current parameters.
            state: The current state.
        """
        return self.init.__self__.averaged(params, state)


class _Steps:
    def __init__(
        self,
        rule: Rule,
        learning_rate: Any,
        settings: Mapping[str, Any] | None = None,
        mask: Any = None,
        initial: Mapping[str, Any] | None = None,
        counted: bool = True,
    ) -> None:
        if rule.phases or rule.otherwise:
            raise ValueError(f"fastopt.jax takes element-wise rules, and {rule.name} is not one")
        self._rule, self._mask, self._initial = rule, mask, initial or {}
        self._given = given = {"clip_norm": None, **(settings or {}), "lr": learning_rate}
        for name in rule.all_tuples.keys() & given.keys():
            given.update(zip(rule.all_tuples[name], given.pop(name), strict=True))
        self._varying = {name: value for name, value in given.items() if varies(value)}
        known = given | {name: rule.defaults.get(name) or 0.5 for name in self._varying}
        limit = known.pop("clip_norm")
        self._clipped, known = limit is not None, rule.resolve(known)
        self._variant, values = configure(rule, known)
        self._places = {name: at for at, name in enumerate(rule.defaults)}
        self._places["clip_norm"] = MOST_SETTINGS - 1
        if len(values) >= MOST_SETTINGS:
            raise ValueError(f"{rule.name} has {len(values)} settings, which is too many")
        self._values = np.zeros(MOST_SETTINGS)
        self._values[: len(values)], self._values[-1] = (
            values,
            Clip(limit).max_norm if self._clipped else 0,
        )
        self._counted = (
            counted
            or any(map(callable, self._varying.values()))
            or self._variant.state_dtype is not None
            or self._variant.averages
        )
        self._numbers = dict(_CLIP) if self._clipped else {}
        if rule.carried:
            self._numbers = {CARRIED: jnp.uint32} | self._numbers  # JAX may have no float64

    def _spec(self, path: Any, param: Any) -> Spec:
        dtype = jnp.result_type(param)
        for spec in self._variant.specs.values():
            if spec.formats[PARAM].name == dtype.name:
                return spec
        raise TypeError(f"params{jax.tree_util.keystr(path)} has dtype {dtype}, not a real float")

    def _needs_count(self, params: Any) -> bool:
        """Stochastic rounding draws its noise from the count."""
        leaves = jax.tree.leaves(params)
        return self._counted or any(jnp.result_type(leaf).itemsize < 4 for leaf in leaves)

    def _shape_of(self, number: str) -> tuple[int, ...]:
        return (2 * len(self._rule.carried),) if number == CARRIED else ()

    def init(self, params: Any) -> State:
        def start(at: int, slot: str) -> Any:
            def leaf(path: Any, param: Any) -> jax.Array:
                format_, value = self._spec(path, param).formats[at], self._initial.get(slot, 0)
                if format_ is not INT8:
                    return jnp.full_like(param, value, format_.name)
                if varies(value) or value:
                    raise ValueError("8-bit state starts at zero: leave out the initial value")
                return jnp.zeros(packed_bytes(jnp.size(param)), jnp.uint8)

            return jax.tree.map_with_path(leaf, params)

        jax.tree.map_with_path(self._spec, params)
        slots = {
            slot: start(at, slot) for at, slot in enumerate(self._variant.operands, FIRST_SLOT)
        }
        slots |= {k: jnp.zeros(self._shape_of(k), dtype) for k, dtype in self._numbers.items()}
        return State(jnp.zeros((), jnp.int32) if self._needs_count(params) else None, slots)

    def update(
        self, updates: Any, state: State, params: Any = None, **unused: Any
    ) -> tuple[Any, State]:
        """As in Optax: what to add to the parameters, and the new state."""
        if self._variant.averages:
            raise ValueError(
                "update does not see the new weights, so it cannot average them: "
                "use step, or optax.ema"
            )
        if params is None and self._needs_weights(True):
            raise ValueError(f"with these settings, {self._rule.name} needs params in update")
        return self.run(updates if params is None else params, updates, state, gives_change=True)

    def _needs_weights(self, decays: bool) -> bool:
        return not self._rule.subtracts or (
            decays and self._values[self._places["weight_decay"]] > 0
        )

    def _decays(self, params: Any) -> list[bool]:
        # A model of its own class may be callable too, and so may a mask that has its shape.
        marks = jax.tree.leaves(self._mask)
        mask = self._mask(params) if marks and all(map(callable, marks)) else self._mask
        return list(
            map(bool, jax.tree.leaves(jax.tree.broadcast(True if mask is None else mask, params)))
        )

    def run(self, params: Any, grads: Any, state: State, gives_change: bool) -> tuple[Any, State]:
        names = self._variant.operands
        if set(state.slots) != {*names, *self._numbers}:
            needed = [*names, *self._numbers]
            raise ValueError(f"the state holds {list(state.slots)}, but this rule needs {needed}")
        tree: Any
        leaves, tree = jax.tree.flatten_with_path(params)
        if not leaves:
            return params, state
        if state.count is None and self._needs_count(params):
            raise ValueError("the state has no count, and this rule needs one: make it with init")
        others = [tree.flatten_up_to(each) for each in (grads, *(state.slots[n] for n in names))]

        arguments: list[jax.Array] = []
        written, keys = [], []
        for (path, param), decays, *rest in zip(leaves, self._decays(params), *others, strict=True):
            spec = self._spec(path, param)._replace(gives_change=gives_change)
            values, masked = self._values.copy(), -1 if decays else self._places["weight_decay"]
            if not decays:
                values[masked] = 0
            has_weights = bool(not gives_change or self._needs_weights(decays))
            keys.append(register(spec, values, self._clipped, has_weights, masked))
            at = len(arguments) - (not has_weights)
            written += [at + (GRAD if gives_change else PARAM)]
            written += range(at + FIRST_SLOT, at + len(spec.formats))
            arguments += _checked(spec, path, [param, *rest])[not has_weights :]
        numbers = [] if state.count is None else [jnp.asarray(state.count, jnp.int32).reshape(())]
        for name, dtype in self._numbers.items():
            numbers.append(jnp.asarray(state.slots[name], dtype).reshape(self._shape_of(name)))
        written += range(len(arguments), len(arguments) + len(numbers))
        arguments += numbers
        for value in self._varying.values():
            arguments.append(
                jnp.asarray(value(state.count) if callable(value) else value, float).reshape(())
            )

        header = {
            "gives_change": gives_change,
            "counted": state.count is not None,
            "clipped": self._clipped,
            "carries": bool(self._rule.carried),
            "traced": len(self._varying),
            "most_skips": MOST_SKIPS,
        }
        results = call(
            arguments, written, header, [*map(self._places.__getitem__, self._varying), *keys]
        )
        width, end = 1 + len(names), len(results) - len(numbers)
        first, *slots = (tree.unflatten(results[at:end:width]) for at in range(width))
        count = None if state.count is None else results.pop(end)
        return first, State(
            count, dict(zip([*names, *self._numbers], slots + results[end:], strict=True))
        )

    def averaged(self, params: Any, state: State) -> Any:
        if self._variant.averages:

            def leaf(param: Any, average: Any) -> Any:
                return jnp.where(state.count != 0, average.astype(jnp.result_type(param)), param)

            return jax.tree.map(leaf, params, state.slots[AVERAGE])
        if not (rule := self._rule.average):
            raise ValueError("there is no average: make the optimizer with ema=, such as 0.999")
        shared = {*list(rule.defaults)[1 : rule.own_settings], "state_dtype"} & self._given.keys()
        settings = {name: self._given[name] for name in shared} | {"stochastic_rounding": False}
        own = State(state.count, {slot.name: state.slots[slot.name] for slot in rule.slots})
        return _Steps(rule, 0.0, settings).run(params, params, own, gives_change=False)[0]


def _checked(spec: Spec, path: Any, operands: list[Any]) -> list[jax.Array]:
    """The handler trusts shapes and dtypes, so they are all checked here, while tracing."""
    place, arrays = jax.tree_util.keystr(path), []
    labels = ("params", "grads", *(f"state.slots[{slot!r}]" for slot in spec.slots))
    for label, format_, operand in zip(labels, spec.formats, operands, strict=True):
        coded, param = format_ is INT8, operands[PARAM]
        shape = (packed_bytes(jnp.size(param)),) if coded else jnp.shape(param)
        if operand is None or jnp.shape(operand) != shape:
            found = None if operand is None else jnp.shape(operand)
            raise ValueError(f"{label}{place} has shape {found}; expected {shape}")
        if not jnp.issubdtype(
            dtype := jnp.result_type(operand), jnp.uint8 if coded else jnp.floating
        ):
            wanted = "uint8" if coded else "a real float"
            raise TypeError(f"{label}{place} has dtype {dtype}, not {wanted}")
        arrays.append(jnp.asarray(operand, jnp.uint8 if coded else format_.name))
    return arrays
