"""Typed access to raw addresses, for kernels on any device.

Each function is a signature for readers and type checkers, followed by the machine code that
Numba puts in its place.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.extending import intrinsic, overload

ONLY_COMPILED = "this function exists only inside a compiled kernel"


def struct_type(name: str, fields: Sequence[str], module: str) -> Any:
    """A named tuple for the words of a struct that Cython defines."""
    return namedtuple(name, fields, module=module)


def lowered(python: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """Give a function of two arguments its machine code, written as a Numba intrinsic."""

    def register(definition: Callable[..., Any]) -> None:
        native = intrinsic(definition)
        overload(python, strict=False, jit_options={"forceinline": True})(
            lambda a, b: lambda a, b: native(a, b)
        )

    return register


def pointer(address: int, dtype: Any) -> Any:
    """`address` as a pointer to `dtype`, to be indexed like an array."""
    raise NotImplementedError(ONLY_COMPILED)


@lowered(pointer)
def _pointer(context: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


def address_of(source: Any, dtype: Any) -> int:
    """The inverse of `pointer`."""
    raise NotImplementedError(ONLY_COMPILED)


@lowered(address_of)
def _address_of(context: Any, source: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], context.get_value_type(types.int64))

    return types.int64(source, dtype), generate


def bitcast(value: Any, dtype: Any) -> Any:
    """The same bits as a number of another type of the same size."""
    raise NotImplementedError(ONLY_COMPILED)


@lowered(bitcast)
def _bitcast(context: Any, value: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(value, dtype), generate


def cast_each(values: Sequence[Any], dtype: Any) -> tuple[Any, ...]:
    raise NotImplementedError(ONLY_COMPILED)


@lowered(cast_each)
def _cast_each(context: Any, values: Any, dtype: Any) -> Any:
    result = types.BaseTuple.from_types([dtype.dtype] * len(values))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], values, result)

    return result(values, dtype), generate


def read_tuple(source: Any, like: Sequence[Any]) -> tuple[Any, ...]:
    """The first values at a pointer, as many as the tuple `like` has."""
    raise NotImplementedError(ONLY_COMPILED)


@lowered(read_tuple)
def _read_tuple(context: Any, source: Any, like: Any) -> Any:
    result = types.UniTuple(source.dtype, len(like))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offsets = [context.get_constant(types.int64, i) for i in range(len(like))]
        values = [builder.load(builder.gep(args[0], [offset])) for offset in offsets]
        return context.make_tuple(builder, result, values)

    return result(source, like), generate
