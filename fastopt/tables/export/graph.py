"""An ONNX graph, built a node at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """A value is known by its name. An array, or a plain number as a float64, may stand for one."""

    def __init__(self, taken: Sequence[str]) -> None:
        self._taken, self._count = set(taken), 0
        self._nodes, self._constants, self._inputs, self._outputs = (list[Any]() for _ in range(4))

    def _name(self, wanted: str = "") -> str:
        self._count += 1
        name = wanted or f"_{self._count}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _value(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        array = np.asarray(given, float) if type(given) in (int, float) else np.asarray(given)
        self._constants.append(numpy_helper.from_array(array, name := self._name()))
        return name

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = list(map(self._value, inputs))
        self._nodes.append(helper.make_node(kind, names, [name := self._name()], **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=_type_of(dtype))

    def column(self, value: str) -> str:
        return self("Unsqueeze", value, np.array([1]))

    def encode(self, value: str, kind: str, keys: Sequence[Any], codes: Any, default: int) -> str:
        """Each of the "strings" or "int64s" becomes its code, as a float64."""
        table = {f"keys_{kind}": keys, "values_int64s": codes, "default_int64": default}
        return self.cast(self("LabelEncoder", value, domain="ai.onnx.ml", **table), float)

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *shape]))
        return name

    def output(self, wanted: str, value: str, dtype: Any, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name := self._name(wanted)]))
        self._outputs.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *shape]))

    def serialised(self) -> bytes:
        graph = helper.make_graph(
            self._nodes, "fastopt", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="fastopt"
        )
        return bytes(model.SerializeToString())
