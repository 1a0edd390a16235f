"""The named optimizers. Argument names and defaults are those of `torch.optim`."""

from typing import Any

from fastopt import rules
from fastopt.optim.optimizer import Optimizer
from fastopt.schedules import Schedule


def _arguments(names: dict[str, Any]) -> dict[str, Any]:
    own = {k: value for k, value in names.items() if k not in ("self", "common", "__class__")}
    return own | names["common"]


class SGD(Optimizer):
    """v = μ·v + (1−dampening)·g;  p −= lr·v. The first v is g, as in torch.

    Nesterov's form steps by g + μ·v. Without momentum there is no state.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(rules.sgd, **_arguments(locals()))


class Momentum(Optimizer):
    """v = β·v + (1−β)·g;  p −= lr·v, from v = 0, where β is `momentum`.

    `SGD(momentum=β, dampening=β)` differs in its first step, which takes v = g.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.momentum, **_arguments(locals()))


class Adagrad(Optimizer):
    """s += g²;  p −= lr·g/(√s + ε), where lr is divided by 1 + (t−1)·lr_decay."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **common: Any,
    ) -> None:
        super().__init__(rules.adagrad, **_arguments(locals()))


class Lion(Optimizer):
    """p −= lr·sign(β₁·m + (1−β₁)·g);  m = β₂·m + (1−β₂)·g. Decay is decoupled, as in AdamW."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.lion, **_arguments(locals()))


class RMSprop(Optimizer):
    """s = α·s + (1−α)·g²;  p −= lr·g/(√s + ε).

    `centered` subtracts the squared average gradient from s. Optax and Keras put ε inside the root.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(rules.rmsprop, **_arguments(locals()))


class Adam(Optimizer):
    """p −= lr·m̂/(√v̂ + ε), where m̂ and v̂ are bias-corrected averages of g and g².

    >>> import numpy as np, fastopt as fo
    >>> p = np.array([1.0, 1.0])
    >>> fo.Adam(p, lr=0.1).step(np.array([200.0, -0.5]))
    >>> p.round(6)
    array([0.9, 1.1])
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(rules.adam, **_arguments(locals()))


class AdamW(Adam):
    """Adam whose decay shrinks the weights, p −= lr·weight_decay·p, and stays out of m and v."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **common: Any,
    ) -> None:
        Optimizer.__init__(self, rules.adamw, **_arguments(locals()))


class NAdam(Optimizer):
    """Adam with Nesterov's look-ahead, and a momentum that rises over the steps (Dozat, 2016)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(rules.nadam, **_arguments(locals()))


class RAdam(Optimizer):
    """Adam whose rate is held down while v rests on few gradients (Liu et al., 2020)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(rules.radam, **_arguments(locals()))


class Adamax(Optimizer):
    """u = max(β₂·u, |g| + ε);  p −= lr·m̂/u (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.adamax, **_arguments(locals()))


class Adadelta(Optimizer):
    """p −= lr·g·√(u + ε)/√(s + ε), where s averages g² and u the squared steps (Zeiler, 2012)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.adadelta, **_arguments(locals()))


class ASGD(Optimizer):
    """Descent at a falling rate, averaged from step `t0` on (Polyak and Juditsky, 1992).

    `averaged()` gives the average.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.asgd, **_arguments(locals()))


class Rprop(Optimizer):
    """A step for each element, which grows while g keeps its sign (Riedmiller and Braun, 1993)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        **common: Any,
    ) -> None:
        super().__init__(rules.rprop, **_arguments(locals()))


class Adafactor(Optimizer):
    """Keeps g² only for each row and column of a matrix (Shazeer and Stern, 2018), as in torch."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.adafactor, **_arguments(locals()))


class Muon(Optimizer):
    """Steps matrices along their momentum, made orthogonal (Jordan et al., 2024).

    Other tensors, and groups with `use_muon=False`, take AdamW with `adamw_betas` and `adamw_eps`.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        **common: Any,
    ) -> None:
        super().__init__(rules.muon, **_arguments(locals()))


class LAMB(Optimizer):
    """AdamW's step u, scaled for each tensor: p −= lr·u·‖p‖/‖u‖ (You et al., 2020)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        **common: Any,
    ) -> None:
        super().__init__(rules.lamb, **_arguments(locals()))


class ScheduleFreeAdamW(Optimizer):
    """AdamW that averages its iterates and needs no decaying rate (Defazio et al., 2024).

    `averaged()` gives the weights to evaluate and to keep.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 2.5e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        warmup_steps: int = 0,
        r: float = 0,
        weight_lr_power: float = 2,
        **common: Any,
    ) -> None:
        super().__init__(rules.schedule_free_adamw, **_arguments(locals()))
