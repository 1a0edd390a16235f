"""The XLA custom call that runs the kernels on JAX's own buffers."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental.shard_alike import shard_alike
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from fastopt.jax import _handler
from fastopt.kernels.update.cpu import carry_kernel, norm_kernel, update_kernel
from fastopt.kernels.update.formats import FORMATS, INT8
from fastopt.kernels.update.variant import PARAM, Spec

_TARGET = "fastopt_update"
jax.ffi.register_ffi_target(_TARGET, _handler.capsule(), platform="cpu")


def _refuse(context: Any, array: Any) -> NoReturn:
    platforms = ", ".join(context.platforms or context.module_context.platforms)
    raise NotImplementedError(
        f"fastopt.jax has kernels only for the CPU, and this program is for {platforms}. "
        "Use Optax's optimizer of the same name there"
    )


# Only when a program is lowered is its device known, and XLA's own error would not explain.
_on_cpu = Primitive("fastopt_on_cpu")
_on_cpu.def_impl(jax.jit(_on_cpu.bind))
_on_cpu.def_abstract_eval(lambda array: array)
batching.defvectorized(_on_cpu)
mlir.register_lowering(_on_cpu, _refuse)
mlir.register_lowering(_on_cpu, lambda context, array: [array], platform="cpu")


def register(spec: Spec, values: np.ndarray, clipped: bool, has_weights: bool, masked: int) -> int:
    """The key is the same in every process for our own rules, so that JAX's disk cache can hit."""
    number = FORMATS.index(spec.formats[PARAM])
    kernels = (
        update_kernel(spec),
        norm_kernel(number) if clipped else 0,
        carry_kernel(spec) if spec.rule.carried else 0,
    )
    name = spec.name if spec.rule.is_ours else kernels[0]
    digest = hashlib.sha256(f"{name, clipped, has_weights, masked}".encode() + values.tobytes())
    key = int.from_bytes(digest.digest()[:7], "little")
    sizes = [0 if each is INT8 else np.dtype(each.bits).itemsize for each in spec.formats]
    _handler.register(key, kernels, number, sizes, values.tolist(), has_weights, masked)
    return key


def call(
    arguments: list[jax.Array], written: list[int], header: Mapping[str, int], rest: Sequence[int]
) -> list[jax.Array]:
    """The new values of the `written` arguments. _handler.pyx gives the order of all."""
    small = min(range(len(arguments)), key=lambda at: arguments[at].size)
    arguments[small] = _on_cpu.bind(arguments[small])
    (*results,) = jax.ffi.ffi_call(
        _TARGET,
        [jax.ShapeDtypeStruct(arguments[at].shape, arguments[at].dtype) for at in written],
        input_output_aliases={at: result for result, at in enumerate(written)},
        vmap_method="sequential",
    )(*arguments, recipes=np.array([*map(header.get, _handler.HEADER), *rest], np.int64))
    if jax.device_count() == 1:
        return results
    # XLA gathers the operands of a call that it cannot split.
    return [_placed_like(each, arguments[at]) for each, at in zip(results, written, strict=True)]


def _placed_like(result: jax.Array, argument: jax.Array) -> jax.Array:
    if any(jax.typeof(argument).sharding.spec):  # on a mesh of explicit axes, it is in the type
        return jax.sharding.reshard(result, jax.typeof(argument).sharding)
    if isinstance(result, jax.core.Tracer):
        return shard_alike(result, argument)[0]
    return result if argument.is_fully_replicated else jax.device_put(result, argument.sharding)
