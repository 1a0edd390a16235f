"""The average of the weights of a torch optimizer, and of the buffers that go with them."""

import copy
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from fastopt.kernels.update.formats import in_order
from fastopt.optim.averages import Averaging, Pairs, caught_up, take_own_average
from fastopt.rules.definition import AVERAGE
from fastopt.torch import buffers
from fastopt.torch.shards import local
from fastopt.torch.state import AXES, MOVED_AT, conform, real


def current_average(param: Any, state: dict[str, Any], beta: float, store: bool = False) -> Any:
    """Of every row, though sparse gradients move only some. A dense step needs it stored."""
    if MOVED_AT not in state:
        return local(state[AVERAGE])
    moved_at, step = state[MOVED_AT].cpu().numpy(), int(state["step"])
    result = caught_up(real(param), state[AVERAGE], moved_at, step, beta, store)
    if store:
        del state[MOVED_AT]
    return result


def track_rows(param: Any, state: dict[str, Any], beta: float, rows: int) -> Any:
    if MOVED_AT in state and state[MOVED_AT].shape != (rows,):
        current_average(param, state, beta, store=True)
    if MOVED_AT not in state:
        state[MOVED_AT] = state["step"].reshape(()).expand(rows).clone()
    state[MOVED_AT] = state[MOVED_AT].to(state["step"]).contiguous()
    return state[MOVED_AT]


class TorchAveraging(Averaging):
    rule: ClassVar[Any]
    state: Any
    param_groups: list[Any]
    _buffers: buffers.BufferAverage
    _configure: Any
    _layout: Any
    _partition: tuple[Any, ...]
    _norm_layers: Any = None  # once they have been looked for

    @property
    def averages(self) -> bool:
        return bool(self.rule.average) or self._beta() is not None

    def _beta(self) -> float | None:
        return next((g["ema"] for g in self.param_groups if g.get("ema") is not None), None)

    def average_buffers(self, model: Any) -> None:
        """From now on, `ema` averages the running statistics of BatchNorm layers too.

        Args:
            model: The module that has them.
        """
        if self._beta() is None:
            raise ValueError("average_buffers needs an optimizer with ema=, such as 0.999")
        self._buffers.layers = buffers.layers_in(model)

    @contextmanager
    def averaged(self, model: Any = None) -> Iterator[None]:
        """Put the average in the parameters for a block, then restore them bit for bit.

        Args:
            model: The module whose BatchNorm statistics are restored too. By default, every module
                that holds one of the parameters.
        """
        if model is not None:
            own = {id(param) for group in self.param_groups for param in group["params"]}
            if own.isdisjoint(map(id, model.parameters())):
                raise ValueError("this model holds none of the optimizer's parameters")
        if model is None and self._norm_layers is None and self.averages:
            params = (param for group in self.param_groups for param in group["params"])
            self._norm_layers = weakref.WeakSet(buffers.layers_beside(params))
        found = self._norm_layers or () if model is None else buffers.layers_in(model).values()
        with super().averaged(), buffers.restored({*found, *self._buffers.layers.values()}):
            self._buffers.put_in()
            yield

    def averaged_state_dict(self, model: Any) -> dict[str, Any]:
        """A copy of `model.state_dict()` that holds the averages.

        Args:
            model: The module that has the parameters.
        """
        with self.averaged(model):
            return copy.deepcopy(model.state_dict())

    def _stepped(self, group: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any], Any]]:
        variant = self._configure(group)[0]
        for param in filter(self.state.get, group["params"]):
            conform(param, self.state[param], layout := self._layout(variant, param))
            yield param, self.state[param], layout

    def _averages_by_device(self) -> list[Pairs]:
        if self._partition:
            raise RuntimeError("under ZeroRedundancyOptimizer, no rank holds the whole average")
        pairs = defaultdict(list)
        for group in self.param_groups:
            if (beta := group.get("ema")) is not None or self.rule.average:
                for param, state, _ in self._stepped(group):
                    average = None if beta is None else current_average(param, state, beta)
                    pairs[param.device].append((local(real(param)), average))
        return list(pairs.values())

    def _take_own_averages(self) -> None:
        for group in self.param_groups:
            if self.rule.average and group.get("ema") is None and group.get("train_mode", True):
                self._move_by_average(group)

    def _move_by_average(self, group: Mapping[str, Any], **own: Any) -> None:
        names = self.rule.defaults.keys() | self.rule.all_tuples.keys()
        settings = self.rule.resolve({name: group[name] for name in names & group.keys()})
        for param, state, layout in self._stepped(group):
            slots = {
                e.slot.name: [
                    in_order(local(state[e.key]), state.get(AXES) if e.key != e.name else None)
                ]
                for e in layout.entries
            }
            take_own_average(self.rule.average, settings, [local(real(param))], slots, **own)
