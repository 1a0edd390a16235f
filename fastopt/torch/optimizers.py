"""The named optimizers. Those that torch has take its arguments, defaults and errors.

Signatures are written out, because tools such as LightningCLI read them to make their options.
"""

import inspect
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, TypeAlias

import torch

from fastopt import rules
from fastopt.kernels.update.rows import Rows
from fastopt.torch.gradients import with_moving_rows
from fastopt.torch.optimizer import Optimizer
from fastopt.torch.state import MOVING, real

_BUFFER = {"v": "momentum_buffer"}

Rate: TypeAlias = float | torch.Tensor
StateDtype: TypeAlias = str | torch.dtype | None


def _arguments(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if name != "self"}


@cache
def _names_in(kind: type) -> list[str]:
    return list(inspect.signature(kind).parameters)


class _DropIn(Optimizer):
    fixed: ClassVar[Mapping[str, Any]] = {}  # settings of the rule that make it torch's

    def _like_torch(self, names: Mapping[str, Any]) -> None:
        settings = _arguments(names)
        params = settings.pop("params")
        original = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("torch."))
        known = {name: settings[name] for name in _names_in(original) if name in settings}
        # Torch checks the arguments on a stand-in, so it allocates no state.
        defaults = original([torch.zeros(1, 1)], **known).defaults
        self._set_up(params, settings | defaults | dict(self.fixed))


class SGD(_DropIn, torch.optim.SGD):
    """`torch.optim.SGD`, by the rule of [`fastopt.SGD`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())

    def _translate(
        self, group: Mapping[str, Any], param: Any, grad: Any, state: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        """As in torch, momentum goes on moving the rows of earlier sparse gradients."""
        param, grad, views = super()._translate(group, param, grad, state)
        if type(grad) is not Rows or views is not state:
            state.pop(MOVING, None)
        if type(grad) is Rows and group["momentum"]:
            grad = with_moving_rows(param, grad, views, _BUFFER["v"])
        return param, grad, views

    def _as_torch_saves(self, state: dict[str, Any], group: Any) -> dict[str, Any]:
        """Beside a sparse gradient, torch's Nesterov step needs a sparse buffer."""
        if state.pop(MOVING, None) is not None and _BUFFER["v"] in state:
            state[_BUFFER["v"]] = state[_BUFFER["v"]].to_sparse(1)
        return state


class Adagrad(_DropIn, torch.optim.Adagrad):
    """`torch.optim.Adagrad`, by the rule of [`fastopt.Adagrad`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())

    def _as_torch_saves(self, state: dict[str, Any], group: Any) -> dict[str, Any]:
        """A row that no sparse gradient has reached still holds zero."""
        if "sum" in state and (initial := group["initial_accumulator_value"]):
            values = real(state["sum"]).clamp(min=initial)
            state["sum"] = torch.view_as_complex(values) if state["sum"].is_complex() else values
        return state

    def share_memory(self) -> None:
        raise NotImplementedError("fastopt's Adagrad makes its state at the first step")


class RMSprop(_DropIn, torch.optim.RMSprop):
    """`torch.optim.RMSprop`, by the rule of [`fastopt.RMSprop`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Adam(_DropIn, torch.optim.Adam):
    """`torch.optim.Adam`, by the rule of [`fastopt.Adam`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class AdamW(_DropIn, torch.optim.AdamW):
    """`torch.optim.AdamW`, by the rule of [`fastopt.AdamW`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class SparseAdam(_DropIn, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`, by the rule of [`fastopt.Adam`][]."""

    rule = rules.adam
    state_names = Adam.state_names
    fixed: ClassVar[Mapping[str, Any]] = {"eps_uncorrected": True}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())

    def _as_torch_saves(self, state: dict[str, Any], group: Any) -> dict[str, Any]:
        return state | {"step": int(state["step"])}


class NAdam(_DropIn, torch.optim.NAdam):
    """`torch.optim.NAdam`, by the rule of [`fastopt.NAdam`][]."""

    rule = rules.nadam
    state_names = Adam.state_names

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class RAdam(_DropIn, torch.optim.RAdam):
    """`torch.optim.RAdam`, by the rule of [`fastopt.RAdam`][]."""

    rule = rules.radam
    state_names = Adam.state_names

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Adamax(_DropIn, torch.optim.Adamax):
    """`torch.optim.Adamax`, by the rule of [`fastopt.Adamax`][]."""

    rule = rules.adamax
    state_names: ClassVar[Mapping[str, str]] = {"m": "exp_avg", "u": "exp_inf"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Adadelta(_DropIn, torch.optim.Adadelta):
    """`torch.optim.Adadelta`, by the rule of [`fastopt.Adadelta`][]."""

    rule = rules.adadelta
    state_names: ClassVar[Mapping[str, str]] = {"s": "square_avg", "u": "acc_delta"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class ASGD(_DropIn, torch.optim.ASGD):
    """`torch.optim.ASGD`, by the rule of [`fastopt.ASGD`][]."""

    rule = rules.asgd
    state_names: ClassVar[Mapping[str, str]] = {"a": "ax"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        *,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Rprop(_DropIn, torch.optim.Rprop):
    """`torch.optim.Rprop`, by the rule of [`fastopt.Rprop`][]."""

    rule = rules.rprop
    state_names: ClassVar[Mapping[str, str]] = {"previous": "prev", "size": "step_size"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Adafactor(_DropIn, torch.optim.Adafactor):
    """`torch.optim.Adafactor`, by the rule of [`fastopt.Adafactor`][]."""

    rule = rules.adafactor
    state_names: ClassVar[Mapping[str, str]] = {
        "row": "row_var",
        "column": "col_var",
        "level": "row_var_mean",
        "v": "variance",
    }
    derived_state = ("row_var_mean",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Muon(_DropIn, torch.optim.Muon):
    """`torch.optim.Muon`, by the rule of [`fastopt.Muon`][].

    Tensors that are not matrices, and groups with `use_muon=False`, take AdamW.
    """

    rule = rules.muon
    state_names = {"momentum": "momentum_buffer", **Adam.state_names}  # noqa: RUF012

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        use_muon: bool = True,
        adamw_betas: tuple[float, float] = (0.9, 0.999),  # schedulers would cycle `betas`
        adamw_eps: float = 1e-8,
        maximize: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        self._like_torch(locals())


class Momentum(Optimizer):
    """See [`fastopt.Momentum`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        Optimizer.__init__(self, **_arguments(locals()))


class Lion(Optimizer):
    """See [`fastopt.Lion`][]."""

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
        step_in_backward: bool = False,
    ) -> None:
        Optimizer.__init__(self, **_arguments(locals()))


class LAMB(Optimizer):
    """See [`fastopt.LAMB`][]."""

    rule = rules.lamb
    state_names = Adam.state_names

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        Optimizer.__init__(self, **_arguments(locals()))


class ScheduleFreeAdamW(Optimizer):
    """See [`fastopt.ScheduleFreeAdamW`][]. `eval` and `train` are for trainers that call them."""

    rule = rules.schedule_free_adamw
    state_names: ClassVar[Mapping[str, str]] = {"d": "z_offset", "v": "exp_avg_sq"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate = 2.5e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        warmup_steps: int = 0,
        r: float = 0,
        weight_lr_power: float = 2,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        ema: float | None = None,
        state_dtype: StateDtype = None,
        stochastic_rounding: bool = True,
        step_in_backward: bool = False,
    ) -> None:
        Optimizer.__init__(self, **_arguments(locals()))

    def train(self, mode: bool = True) -> None:
        """Put back the weights at which gradients are taken."""
        with self.lock:
            for group in self.param_groups if not self._averaging else ():
                if group.get("train_mode", True) != mode:
                    self._move_by_average(group, back=mode)
                    group["train_mode"] = mode

    def eval(self) -> None:
        """Put the average in the parameters, until `train`."""
        self.train(False)

    def _why_not_now(self) -> str | None:
        if not all(group.get("train_mode", True) for group in self.param_groups):
            return "the parameters hold the average: call optimizer.train() before the forward pass"
        return super()._why_not_now()
