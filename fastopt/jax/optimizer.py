"""A rule as `init` and `step` on pytrees, through one XLA custom call."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.shard_alike import shard_alike

from fastopt.jax import _handler
from fastopt.kernels.update.cpu import update_kernel
from fastopt.kernels.update.variant import FIRST_SLOT, PARAM, Spec
from fastopt.optim.functional import configure_given
from fastopt.rules.definition import Rule

_TARGET = "fastopt_update"
jax.ffi.register_ffi_target(_TARGET, _handler.capsule(), platform="cpu")


class State(NamedTuple):
    """The steps taken, and a pytree like the parameters for each of the rule's slots.

    As in Optax, there is no count when nothing depends on it: each array costs dispatch time.
    """

    count: jax.Array | None  # type: ignore[assignment]
    slots: dict[str, Any]


class Optimizer:
    """`mask`, a pytree prefix of booleans or a function giving one, marks what decays."""

    def __init__(
        self,
        rule: Rule,
        learning_rate: Any,
        settings: Mapping[str, Any],
        mask: Any = None,
        initial: Mapping[str, float] | None = None,
        counted: bool = True,
    ) -> None:
        self._mask, self._initial = mask, initial or {}
        constant = not (callable(learning_rate) or isinstance(learning_rate, jax.Array))
        self._rate = None if constant else learning_rate
        settings = {**settings, "lr": learning_rate if constant else 0.0}
        self._variant, decayed = configure_given(rule, settings)
        self._counted = counted or callable(learning_rate) or self._variant.state_dtype is not None
        self._values = [configure_given(rule, settings | {"weight_decay": 0.0})[1], decayed]

    def _spec(self, path: Any, param: Any) -> Spec:
        if not isinstance(param, jax.core.Tracer) and isinstance(param, jax.Array):
            platforms = {device.platform for device in param.devices()}
            if platforms != {"cpu"}:
                raise ValueError(f"fastopt.jax runs on the CPU, and got an array on {platforms}")
        dtype = jnp.result_type(param)
        for spec in self._variant.specs.values():
            if spec.formats[PARAM].name == dtype.name:
                return spec
        raise TypeError(f"params{jax.tree_util.keystr(path)} has dtype {dtype}, not a real float")

    def _needs_count(self, params: Any) -> bool:
        """Stochastic rounding draws its noise from the count."""
        return self._counted or any(
            jnp.result_type(p).itemsize < 4 for p in jax.tree.leaves(params)
        )

    def init(self, params: Any) -> State:
        def start(at: int, slot: str) -> Any:
            def leaf(path: Any, param: Any) -> jax.Array:
                dtype = self._spec(path, param).formats[at].name
                return jnp.full_like(param, self._initial.get(slot, 0), dtype)

            return jax.tree.map_with_path(leaf, params)

        jax.tree.map_with_path(self._spec, params)
        slots = {slot: start(at, slot) for at, slot in enumerate(self._variant.slots, FIRST_SLOT)}
        return State(jnp.zeros((), jnp.int32) if self._needs_count(params) else None, slots)

    def step(self, params: Any, grads: Any, state: State) -> tuple[Any, State]:
        """The new parameters and state. To update in place, call it under `jit` and donate both."""
        names = self._variant.slots
        if set(state.slots) != set(names):
            raise ValueError(f"the state holds {list(state.slots)}, but this rule needs {names}")
        tree: Any
        leaves, tree = jax.tree.flatten_with_path(params)
        if not leaves:
            return params, state
        if state.count is None and self._needs_count(params):
            raise ValueError("the state has no count, and this rule needs one: make it with init")
        # A model of its own class may be callable too, and so may a mask that has its shape.
        marks = jax.tree.leaves(self._mask)
        mask = self._mask(params) if marks and all(map(callable, marks)) else self._mask
        decays = jax.tree.leaves(jax.tree.broadcast(True if mask is None else mask, params))
        others = [tree.flatten_up_to(each) for each in (grads, *(state.slots[n] for n in names))]

        arguments: list[jax.Array] = []
        written, keys = [], []
        for (path, param), decay, *rest in zip(leaves, decays, *others, strict=True):
            spec = self._spec(path, param)
            keys.append(_register(spec, self._values[bool(decay)]))
            at = len(arguments)
            written += [at, *range(at + FIRST_SLOT, at + len(spec.formats))]
            arguments += _checked(spec, path, [param, *rest])
        if state.count is not None:
            written.append(len(arguments))
            arguments.append(jnp.asarray(state.count, jnp.int32).reshape(()))
        if self._rate is not None:
            rate = self._rate(state.count) if callable(self._rate) else self._rate
            arguments.append(jnp.asarray(rate, float).reshape(()))

        (*results,) = jax.ffi.ffi_call(
            _TARGET,
            [jax.ShapeDtypeStruct(arguments[at].shape, arguments[at].dtype) for at in written],
            input_output_aliases={at: result for result, at in enumerate(written)},
            vmap_method="sequential",
        )(*arguments, recipes=np.array(keys, np.int64))
        if jax.device_count() > 1:  # XLA gathers the operands of a call that it cannot split
            results = [
                _placed_like(r, arguments[at]) for r, at in zip(results, written, strict=True)
            ]
        count, width = None if state.count is None else results.pop(), 1 + len(names)
        params, *slots = (tree.unflatten(results[at::width]) for at in range(width))
        return params, State(count, dict(zip(names, slots, strict=True)))


def _checked(spec: Spec, path: Any, operands: list[Any]) -> list[jax.Array]:
    """The handler trusts shapes and dtypes, so they are all checked here, while tracing."""
    place, arrays = jax.tree_util.keystr(path), []
    labels = ("params", "grads", *(f"state.slots[{slot!r}]" for slot in spec.slots))
    for label, format_, operand in zip(labels, spec.formats, operands, strict=True):
        if operand is None or jnp.shape(operand) != jnp.shape(operands[PARAM]):
            found = None if operand is None else jnp.shape(operand)
            raise ValueError(f"{label}{place} has shape {found}; expected {jnp.shape(operands[0])}")
        if not jnp.issubdtype(jnp.result_type(operand), jnp.floating):
            raise TypeError(
                f"{label}{place} has dtype {jnp.result_type(operand)}, not a real float"
            )
        arrays.append(jnp.asarray(operand, format_.name))
    return arrays


def _placed_like(result: jax.Array, argument: jax.Array) -> jax.Array:
    if any(jax.typeof(argument).sharding.spec):  # on a mesh of explicit axes, it is in the type
        return jax.sharding.reshard(result, jax.typeof(argument).sharding)
    if isinstance(result, jax.core.Tracer):
        return shard_alike(result, argument)[0]
    return result if argument.is_fully_replicated else jax.device_put(result, argument.sharding)


def _register(spec: Spec, values: np.ndarray) -> int:
    """The key is the same in every process for our own rules, so that JAX's disk cache can hit."""
    name = spec.name if spec.rule.is_ours else str(update_kernel(spec))
    digest = hashlib.sha256(name.encode() + values.tobytes()).digest()
    key = int.from_bytes(digest[:7], "little")
    sizes = [np.dtype(format_.bits).itemsize for format_ in spec.formats]
    _handler.register(key, update_kernel(spec), sizes, values.tolist())
    return key
