"""The named optimizers. Those that torch has take its arguments, defaults and errors.

Signatures are written out, because tools such as LightningCLI read them to make their options.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import torch

from fastopt import rules
from fastopt.torch.optimizer import EXTRAS, Optimizer

_BUFFER = {"v": "momentum_buffer"}

Rate: TypeAlias = float | torch.Tensor
StateDtype: TypeAlias = str | torch.dtype | None


def _arguments(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if name != "self"}


class _DropIn(Optimizer):
    def _like_torch(self, names: Mapping[str, Any]) -> None:
        settings = _arguments(names)
        params, extras = settings.pop("params"), {name: settings.pop(name) for name in EXTRAS}
        original = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("torch."))
        # Torch checks the arguments on a stand-in, so it neither allocates state nor announces
        # that it scales for AMP, which would make Lightning refuse to clip.
        self._set_up(params, original([torch.zeros(1)], **settings).defaults | extras)


class SGD(_DropIn, torch.optim.SGD):
    rule = rules.sgd
    state_names = _BUFFER

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Rate = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        self._like_torch(locals())


class Adagrad(_DropIn, torch.optim.Adagrad):
    rule = rules.adagrad
    state_names: ClassVar[Mapping[str, str]] = {"s": "sum"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        self._like_torch(locals())

    def share_memory(self) -> None:
        raise NotImplementedError("fastopt's Adagrad makes its state at the first step")


class RMSprop(_DropIn, torch.optim.RMSprop):
    rule = rules.rmsprop
    state_names = {"s": "square_avg", "m": "grad_avg"} | _BUFFER

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        self._like_torch(locals())


class Adam(_DropIn, torch.optim.Adam):
    rule = rules.adam
    state_names: ClassVar[Mapping[str, str]] = {
        "m": "exp_avg",
        "v": "exp_avg_sq",
        "v_max": "max_exp_avg_sq",
    }

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        self._like_torch(locals())


class AdamW(_DropIn, torch.optim.AdamW):
    rule = rules.adamw
    state_names = Adam.state_names

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        self._like_torch(locals())


class Momentum(Optimizer):
    """See `fastopt.Momentum`."""

    rule = rules.momentum
    state_names = _BUFFER

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        Optimizer.__init__(self, **_arguments(locals()))


class Lion(Optimizer):
    """See `fastopt.Lion`."""

    rule = rules.lion
    state_names: ClassVar[Mapping[str, str]] = {"m": "exp_avg"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = True,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
    ) -> None:
        Optimizer.__init__(self, **_arguments(locals()))
