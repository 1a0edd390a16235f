"""The running statistics of BatchNorm and its kin, which belong with the weights that made them."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.batchnorm import _NormBase

from fastopt.smoothing import total_weight

STATISTICS = "running_mean", "running_var"


def layers_in(model: Any) -> dict[str, Any]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, got {type(model).__name__}")
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _NormBase)}


def layers_beside(params: Iterable[Any]) -> list[Any]:
    """Those of every module that holds one of `params`. A parameter does not know its module."""
    own, found = set(map(id, params)), {}
    is_module: dict[type, bool] = {}
    for each in gc.get_objects():
        if (kind := type(each)) not in is_module:
            is_module[kind] = issubclass(kind, torch.nn.Module)
        if is_module[kind] and "_modules" in vars(each):
            layers = layers_in(each).values()
            if layers and not own.isdisjoint(map(id, each.parameters())):
                found.update(dict.fromkeys(layers))
    return list(found)


@contextmanager
def restored(layers: Iterable[Any]) -> Iterator[None]:
    saved = [
        (layer, name, buffer.clone())
        for layer in layers
        for name, buffer in layer.named_buffers(recurse=False)
        if not torch.nn.parameter.is_lazy(buffer)
    ]
    try:
        yield
    finally:
        for layer, name, values in saved:
            _overwrite(getattr(layer, name), values)


def _overwrite(buffer: Any, values: Any) -> None:
    with torch.inference_mode(buffer.is_inference()), torch.no_grad():
        buffer.copy_(values)


class BufferAverage:
    """Bias-corrected averages by name. They may be loaded before the layers are known."""

    def __init__(self) -> None:
        self.layers: dict[str, Any] = {}
        self.averages: dict[str, Any] = {}
        self.steps = 0

    def _live(self) -> dict[str, Any]:
        return {
            f"{place}.{name}": buffer
            for place, layer in self.layers.items()
            for name in STATISTICS
            if (buffer := layer._buffers.get(name)) is not None
        }

    def update(self, beta: float) -> None:
        averages, samples = [], []
        for name, buffer in self._live().items():
            sample = buffer.float() if buffer.itemsize < 4 else buffer
            known = self.averages.get(name)
            self.averages[name] = sample.clone() if known is None else known.to(sample)
            averages.append(self.averages[name])
            samples.append(sample)
        if averages:
            self.steps += 1
            torch._foreach_lerp_(averages, samples, (1 - beta) / total_weight(beta, self.steps))

    def put_in(self) -> None:
        if self.averages and not self._live().keys() & self.averages.keys():
            raise ValueError(
                "the loaded state has averaged buffers: call average_buffers with the same model"
            )
        for name, buffer in self._live().items():
            if name in self.averages:
                _overwrite(buffer, self.averages[name])

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "averages": dict(self.averages)}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.steps = int(saved.get("steps", 0))
        self.averages = {name: each.clone() for name, each in saved.get("averages", {}).items()}
