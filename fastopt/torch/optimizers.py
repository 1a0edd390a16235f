"""The named optimizers. Those that torch has inherit its arguments, defaults and errors."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from fastopt import rules
from fastopt.torch.optimizer import EXTRAS, Optimizer

_BUFFER = {"v": "momentum_buffer"}


class _DropIn(Optimizer):
    def __init__(self, params: Any, *args: Any, **settings: Any) -> None:
        extras = {name: settings.pop(name) for name in EXTRAS if name in settings}
        original = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("torch."))
        # Torch checks the arguments on a stand-in, so it neither allocates state nor announces
        # that it scales for AMP, which would make Lightning refuse to clip.
        defaults = original([torch.zeros(1)], *args, **settings).defaults
        self._set_up(params, defaults | extras)


class SGD(_DropIn, torch.optim.SGD):
    rule = rules.sgd
    state_names = _BUFFER


class Adagrad(_DropIn, torch.optim.Adagrad):
    rule = rules.adagrad
    state_names: ClassVar[Mapping[str, str]] = {"s": "sum"}

    def share_memory(self) -> None:
        raise NotImplementedError("fastopt's Adagrad makes its state at the first step")


class RMSprop(_DropIn, torch.optim.RMSprop):
    rule = rules.rmsprop
    state_names = {"s": "square_avg", "m": "grad_avg"} | _BUFFER


class Adam(_DropIn, torch.optim.Adam):
    rule = rules.adam
    state_names: ClassVar[Mapping[str, str]] = {
        "m": "exp_avg",
        "v": "exp_avg_sq",
        "v_max": "max_exp_avg_sq",
    }


class AdamW(_DropIn, torch.optim.AdamW):
    rule = rules.adamw
    state_names = Adam.state_names


class Momentum(Optimizer):
    """See `fastopt.Momentum`."""

    rule = rules.momentum
    state_names = _BUFFER

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(params, lr, momentum=momentum, weight_decay=weight_decay, **common)


class Lion(Optimizer):
    """See `fastopt.Lion`."""

    rule = rules.lion
    state_names: ClassVar[Mapping[str, str]] = {"m": "exp_avg"}

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(params, lr, betas=betas, weight_decay=weight_decay, **common)
