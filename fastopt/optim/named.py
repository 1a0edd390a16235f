"""The named optimizers. Argument names and defaults are those of `torch.optim`."""

from typing import Any

from fastopt import rules
from fastopt.optim.optimizer import Optimizer
from fastopt.schedules import Schedule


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
        own = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(rules.sgd, params, lr, weight_decay=weight_decay, **own, **common)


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
        super().__init__(
            rules.momentum, params, lr, momentum=momentum, weight_decay=weight_decay, **common
        )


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
        own = {"lr_decay": lr_decay, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(
            rules.adagrad, params, lr, weight_decay=weight_decay, eps=eps, **own, **common
        )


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
        super().__init__(rules.lion, params, lr, betas=betas, weight_decay=weight_decay, **common)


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
        own = {"alpha": alpha, "eps": eps, "momentum": momentum, "centered": centered}
        super().__init__(rules.rmsprop, params, lr, weight_decay=weight_decay, **own, **common)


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
        own: dict[str, Any] = {"betas": betas, "eps": eps, "amsgrad": amsgrad}
        super().__init__(rules.adam, params, lr, weight_decay=weight_decay, **own, **common)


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
        own: dict[str, Any] = {
            "betas": betas,
            "eps": eps,
            "amsgrad": amsgrad,
            "weight_decay": weight_decay,
        }
        Optimizer.__init__(self, rules.adamw, params, lr, **own, **common)
