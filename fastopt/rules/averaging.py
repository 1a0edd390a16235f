"""Rules whose answer is an average of the points that they visit."""

import math

from fastopt.rules.definition import Rule
from fastopt.rules.parts import Numbers, Slot, Tensor
from fastopt.smoothing import blend_square, total_weight, towards
from fastopt.support.ranges import BelowOne, NonNegative, OpenUnit


def asgd_coefficients(
    step: int,
    tensor: Tensor,
    lr: float = 1e-2,
    lambd: NonNegative = 1e-4,
    alpha: float = 0.75,
    t0: float = 1e6,
) -> Numbers:
    """As in torch, each step works out the rate η and the share μ of the next."""
    eta, mu = (lr, 1.0) if step == 1 else (tensor.carried[0], tensor.carried[1])
    following = lr / (1.0 + lambd * lr * step) ** alpha, 1.0 / max(1.0, step - t0)
    return (1.0 - lambd * eta, eta, mu) + following  # noqa: RUF005


def asgd_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """p = (1 − λ·η)·p − η·g;  a += μ·(p − a). A row that `Rows` has not reached has no a yet."""
    kept, eta, mu = c
    p = kept * p - eta * g
    return p, (towards(state[0], p, mu) if state[0] else p,)


def no_coefficients(step: int, lr: float = 0.0) -> Numbers:
    return (lr,)


def take_average(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    return state[0] if state[0] else p, state


_AVERAGE = (Slot("a", exact=True),)
asgd = Rule(
    "asgd",
    asgd_coefficients,
    asgd_apply,
    _AVERAGE,
    carried=("eta", "mu"),
    average=Rule("asgd_average", no_coefficients, take_average, _AVERAGE),
)


def schedule_free_coefficients(
    step: int,
    tensor: Tensor,
    lr: float = 2.5e-3,
    beta1: OpenUnit = 0.9,
    beta2: BelowOne = 0.999,
    eps: NonNegative = 1e-8,
    warmup_steps: NonNegative = 0.0,
    r: float = 0.0,
    weight_lr_power: NonNegative = 2.0,
) -> Numbers:
    """The newest point's share of the average grows with the highest rate so far."""
    lr *= step / warmup_steps if step < warmup_steps else 1.0
    highest, weights = (0.0, 0.0) if step == 1 else (tensor.carried[0], tensor.carried[1])
    highest = max(highest, lr)
    weight = (1.0 * step) ** r * highest**weight_lr_power
    share = weight / (weights + weight) if weight > 0 else 0.0
    root, kept = math.sqrt(total_weight(beta2, step)), 1.0 - share
    rates = share, kept, lr * (1.0 - beta1 * kept), lr * beta1 * kept
    return rates + (beta2, 1.0 - beta2, root, eps * root, tensor.decay, highest, weights + weight)  # noqa: RUF005


def schedule_free_apply(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    """z −= lr·(g/(√v̂ + ε) + decay·p); x averages z; the weights are p = β₁·x + (1−β₁)·z.

    The slot holds d = z − p, which starts at zero and loses little in a smaller format.
    """
    share, kept, p_rate, d_rate, beta2, v_weight, root, eps, decay = c
    d, v = state[0], blend_square(state[1], g, beta2, v_weight)
    u = root * g / (math.sqrt(v) + eps)
    u = u + decay * p if decay else u
    return p + (share * d - p_rate * u), (kept * d - d_rate * u, v)


def to_average_coefficients(
    step: int, lr: float = 0.0, beta1: OpenUnit = 0.9, back: bool = False
) -> Numbers:
    return ((1.0 - 1.0 / beta1) * (-1.0 if back else 1.0),)


def to_average(p: float, g: float, state: Numbers, c: Numbers) -> tuple[float, Numbers]:
    return p + c[0] * state[0], state


schedule_free_adamw = Rule(
    "schedule_free_adamw",
    schedule_free_coefficients,
    schedule_free_apply,
    (Slot("d"), Slot("v", nonnegative=True)),
    overrides={"decoupled_weight_decay": True},
    carried=("highest_lr", "weight_sum"),
    decays_itself=True,
    average=Rule("schedule_free_average", to_average_coefficients, to_average, (Slot("d"),)),
)
