"""The named optimizers. Argument names and defaults are those of `torch.optim`."""

from typing import Any

from fastopt import rules
from fastopt.optim.optimizer import Optimizer
from fastopt.schedules import Schedule


def _arguments(names: dict[str, Any]) -> dict[str, Any]:
    own = {k: value for k, value in names.items() if k not in ("self", "common", "__class__")}
    return own | names["common"]


class SGD(Optimizer):
    """Gradient descent, with torch's form of momentum.

    v = μ·v + (1−dampening)·g; p −= lr·v. The first v is g, as in torch.

    Nesterov's form steps by g + μ·v. Without momentum there is no state. Sutskever et al. (2013),
    *On the importance of initialization and momentum in deep learning*.

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        momentum: μ, the share of v that is kept at each step.
        dampening: The share of each later gradient that is left out of v.
        weight_decay: Adds this multiple of p to g.
        nesterov: Use Nesterov's form.
        **common: Those of every `Optimizer`, and `lr_inside`, which puts the rate into v.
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
    """Steps along a weighted average of the gradients.

    v = β·v + (1−β)·g; p −= lr·v, from v = 0, where β is `momentum`.

    `SGD(momentum=β, dampening=β)` differs in its first step, which takes v = g. Polyak (1964),
    *Some methods of speeding up the convergence of iteration methods*.

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        momentum: β, how long the average remembers.
        weight_decay: Adds this multiple of p to g.
        **common: Those of every `Optimizer`.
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
    """Divides by the size of all gradients so far, which suits rare features.

    s += g²; p −= lr·g/(√s + ε), where lr is divided by 1 + (t−1)·lr_decay. Duchi et al. (2011),
    [Adaptive Subgradient Methods](https://jmlr.org/papers/v12/duchi11a.html).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        lr_decay: How fast the rate falls with the step t.
        weight_decay: Adds this multiple of p to g.
        initial_accumulator_value: Where s starts.
        eps: Keeps the divisor above zero.
        **common: Those of every `Optimizer`.
    """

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
    """Steps by the sign of an average, with half of Adam's state.

    p −= lr·sign(β₁·m + (1−β₁)·g); m = β₂·m + (1−β₂)·g. Use a rate 3 to 10 times lower than Adam's.
    Chen et al. (2023), [Symbolic Discovery of Optimization
    Algorithms](https://arxiv.org/abs/2302.06675).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: The weight of m in the step, and in its own update.
        weight_decay: Shrinks the weights: p −= lr·weight_decay·p.
        **common: Those of every `Optimizer`.
    """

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
    """Divides each gradient by its recent size.

    s = α·s + (1−α)·g²; p −= lr·g/(√s + ε). From Tieleman and Hinton's lectures (2012); the centred
    form is from Graves (2013), [Generating Sequences With Recurrent Neural
    Networks](https://arxiv.org/abs/1308.0850).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        alpha: α, how long the average of g² remembers.
        eps: Keeps the divisor above zero.
        weight_decay: Adds this multiple of p to g.
        momentum: As for `SGD`, applied to the divided gradient.
        centered: Subtract the square of the average gradient from s.
        **common: Those of every `Optimizer`, and Optax's conventions: `eps_root` (an ε inside the
            root), `lr_inside`, `nesterov` and `bias_correction`.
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
    """Momentum and RMSprop together, with bias correction.

    p −= lr·m̂/(√v̂ + ε), where m̂ and v̂ are bias-corrected averages of g and g². Kingma and Ba
    (2015), [Adam: A Method for Stochastic Optimization](https://arxiv.org/abs/1412.6980).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How long the averages of g and of g² remember.
        eps: Keeps the divisor above zero.
        weight_decay: Adds this multiple of p to g.
        amsgrad: Divide by the largest v so far (Reddi et al., 2018).
        **common: Those of every `Optimizer`, and other libraries' conventions: `eps_root` (an ε
            inside the root), `eps_uncorrected` (ε is added before bias correction, as in
            scikit-learn and Keras) and `nesterov`.

    Examples:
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
    """Adam whose weight decay stays out of the averages.

    Loshchilov and Hutter (2019), [Decoupled Weight Decay
    Regularization](https://arxiv.org/abs/1711.05101).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How long the averages of g and of g² remember.
        eps: Keeps the divisor above zero.
        weight_decay: Shrinks the weights: p −= lr·weight_decay·p.
        amsgrad: Divide by the largest v so far (Reddi et al., 2018).
        **common: Those of every `Optimizer` and of `Adam`.
    """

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
    """Adam with Nesterov's look-ahead, and a momentum that rises over the steps.

    Dozat (2016), [Incorporating Nesterov Momentum into
    Adam](https://openreview.net/forum?id=OM0jvwB8jIp57ZJjtNEZ).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How long the averages of g and of g² remember.
        eps: Keeps the divisor above zero.
        weight_decay: Adds this multiple of p to g.
        momentum_decay: How fast the momentum rises towards β₁.
        decoupled_weight_decay: Shrink the weights directly, as AdamW does.
        **common: Those of every `Optimizer`.
    """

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
    """Adam whose rate is held down while v rests on few gradients.

    Liu et al. (2020), [On the Variance of the Adaptive Learning Rate and
    Beyond](https://arxiv.org/abs/1908.03265).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How long the averages of g and of g² remember.
        eps: Keeps the divisor above zero.
        weight_decay: Adds this multiple of p to g.
        decoupled_weight_decay: Shrink the weights directly, as AdamW does.
        **common: Those of every `Optimizer` and of `Adam`. Here `eps_uncorrected` is on by default.
    """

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
    """Adam with a fading maximum in place of the average of squares.

    u = max(β₂·u, |g| + ε); p −= lr·m̂/u. Kingma and Ba (2015), [Adam: A Method for Stochastic
    Optimization](https://arxiv.org/abs/1412.6980).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How long m and u remember.
        eps: Keeps the divisor above zero.
        weight_decay: Adds this multiple of p to g.
        **common: Those of every `Optimizer`.
    """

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
    """RMSprop whose rate is the recent size of its own steps.

    p −= lr·g·√(u + ε)/√(s + ε), where s averages g² and u the squared steps. Zeiler (2012),
    [ADADELTA: An Adaptive Learning Rate Method](https://arxiv.org/abs/1212.5701).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        rho: How long both averages remember.
        eps: Also sets the size of the first steps.
        weight_decay: Adds this multiple of p to g.
        **common: Those of every `Optimizer`.
    """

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
    """Descent at a falling rate, whose answer is the mean of the weights: see `averaged()`.

    Polyak and Juditsky (1992), *Acceleration of stochastic approximation by averaging*.

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        lambd: A decay of the weights. After t steps the rate is lr/(1 + lambd·lr·t)^alpha.
        alpha: The power in that rate.
        t0: The step at which averaging starts.
        weight_decay: Adds this multiple of p to g.
        **common: Those of every `Optimizer`.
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
    """A step size for each element, which grows while g keeps its sign.

    Riedmiller and Braun (1993), *A direct adaptive method for faster backpropagation learning*.

    Args:
        params: The arrays to update.
        lr: The first step size.
        etas: The factors for a step size when the sign changes, and when it stays.
        step_sizes: The least and the greatest step size.
        **common: Those of every `Optimizer`.
    """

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
    """Like RMSprop, but keeps g² only for each row and column of a matrix, as in torch.

    Shazeer and Stern (2018), [Adafactor: Adaptive Learning Rates with Sublinear Memory
    Cost](https://arxiv.org/abs/1804.04235).

    Args:
        params: The arrays to update.
        lr: The greatest step, relative to the size of the tensor.
        beta2_decay: At step t, the new g² has the weight t^beta2_decay in the averages.
        eps: The least divisor, by default the dtype's epsilon, and the least size that a tensor
            counts as.
        d: Steps whose root mean square is above this are scaled down.
        weight_decay: Shrinks the weights: p −= lr·weight_decay·p.
        **common: Those of every `Optimizer`.
    """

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
    """Steps matrices along their momentum, made orthogonal.

    Jordan et al. (2024), [Muon: An optimizer for hidden layers in neural
    networks](https://kellerjordan.github.io/posts/muon/).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        weight_decay: Shrinks the weights: p −= lr·weight_decay·p.
        momentum: How long the average of g remembers.
        nesterov: Use Nesterov's look-ahead.
        ns_coefficients: Of the Newton–Schulz iteration that makes a matrix orthogonal.
        eps: Keeps the divisor above zero.
        ns_steps: How often it is repeated.
        adjust_lr_fn: How the rate follows a matrix's shape: "original", or "match_rms_adamw", with
            which AdamW's rate suits.
        **common: Those of every `Optimizer`. Other tensors, and groups with `use_muon=False`, take
            AdamW with `adamw_betas` and `adamw_eps`.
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
    """AdamW's step u, scaled for each tensor: p −= lr·u·‖p‖/‖u‖.

    You et al. (2020), [Large Batch Optimization for Deep
    Learning](https://arxiv.org/abs/1904.00962).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How long the averages of g and of g² remember.
        eps: Keeps the divisor above zero.
        weight_decay: Adds this multiple of p to u.
        **common: Those of every `Optimizer`.
    """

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
    """AdamW that needs no falling rate. `averaged()` gives the weights to evaluate and to keep.

    Defazio et al. (2024), [The Road Less Scheduled](https://arxiv.org/abs/2405.15682).

    Args:
        params: The arrays to update.
        lr: The learning rate, or a schedule.
        betas: How near to the average gradients are taken, and how long the average of g²
            remembers.
        eps: Keeps the divisor above zero.
        weight_decay: Shrinks the weights: p −= lr·weight_decay·p.
        warmup_steps: The rate rises linearly over so many steps.
        r: Step t has the weight t^r in the average.
        weight_lr_power: That weight is also multiplied by this power of the greatest rate so far.
        **common: Those of every `Optimizer`.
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
