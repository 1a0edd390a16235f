"""Textbook float64 optimizers, written without reference to the package's own rules."""

import numpy as np

DECAYS = {"AdamW": 0.01, "Muon": 0.1}
DECAY_INSIDE = "LAMB", "ScheduleFreeAdamW"
DECOUPLED = "AdamW", "Lion", "Adafactor", "Muon", *DECAY_INSIDE


class Reference:
    def __init__(self, name, param, **settings):
        self.p, self.t, self.state = np.array(param, np.float64), 0, {}
        self.direction = getattr(self, name.lower())
        self.lr = settings.pop("lr")
        self.sign = -1 if settings.pop("maximize", False) else 1
        self.decoupled = settings.pop("decoupled_weight_decay", name in DECOUPLED)
        self.decay = settings.pop("weight_decay", DECAYS.get(name, 0))
        self.name, self.settings, self.precision = (
            name,
            settings,
            np.finfo(np.asarray(param).dtype).eps,
        )
        self.state |= {
            "Rprop": {"size": self.lr + 0 * self.p},
            "ScheduleFreeAdamW": {"z": self.p},
        }.get(name, {})

    def step(self, grad):
        if grad is None:
            return
        self.t += 1
        g = self.sign * np.asarray(grad, np.float64)
        self.before = self.p
        if self.decoupled and self.name not in DECAY_INSIDE:
            self.p = self.p - self.lr * self.decay * self.p
        elif self.decay and not self.decoupled:
            g = g + self.decay * self.p
        self.p = self.p - self.lr * self.direction(g, **self.settings)

    def average(self, name, sample, beta):
        self.state[name] = beta * self.state.get(name, 0) + (1 - beta) * sample
        return self.state[name]

    def sgd(self, g, momentum=0, dampening=0, nesterov=False):
        if not momentum:
            return g
        v = g if self.t == 1 else momentum * self.state["v"] + (1 - dampening) * g
        self.state["v"] = v
        return g + momentum * v if nesterov else v

    def momentum(self, g, momentum=0.9):
        return self.average("v", g, momentum)

    def rmsprop(self, g, alpha=0.99, eps=1e-8, momentum=0, centered=False):
        variance = self.average("s", g**2, alpha)
        if centered:
            variance = variance - self.average("m", g, alpha) ** 2
        self.state["v"] = momentum * self.state.get("v", 0) + g / (np.sqrt(variance) + eps)
        return self.state["v"]

    def adam(self, g, betas=(0.9, 0.999), eps=1e-8, amsgrad=False):
        m, v = self.average("m", g, betas[0]), self.average("v", g**2, betas[1])
        if amsgrad:
            v = self.state["v_max"] = np.maximum(self.state.get("v_max", 0), v)
        return m / (1 - betas[0] ** self.t) / (np.sqrt(v / (1 - betas[1] ** self.t)) + eps)

    adamw = adam

    def adagrad(self, g, lr_decay=0, initial_accumulator_value=0, eps=1e-10):
        self.state["s"] = self.state.get("s", initial_accumulator_value) + g**2
        return g / (np.sqrt(self.state["s"]) + eps) / (1 + (self.t - 1) * lr_decay)

    def lion(self, g, betas=(0.9, 0.99)):
        direction = np.sign(betas[0] * self.state.get("m", 0) + (1 - betas[0]) * g)
        self.average("m", g, betas[1])
        return direction

    def nadam(self, g, betas=(0.9, 0.999), eps=1e-8, momentum_decay=4e-3):
        m, v = self.average("m", g, betas[0]), self.average("v", g**2, betas[1])
        mu = betas[0] * (1 - 0.96 ** (np.arange(1, self.t + 2) * momentum_decay) / 2)
        ahead = mu[-1] * m / (1 - mu.prod()) + (1 - mu[-2]) * g / (1 - mu[:-1].prod())
        return ahead / (np.sqrt(v / (1 - betas[1] ** self.t)) + eps)

    def radam(self, g, betas=(0.9, 0.999), eps=1e-8):
        m = self.average("m", g, betas[0]) / (1 - betas[0] ** self.t)
        v, faded = self.average("v", g**2, betas[1]), betas[1] ** self.t
        top = 2 / (1 - betas[1]) - 1
        rho = top - 2 * self.t * faded / (1 - faded)
        if rho <= 5:
            return m
        r = np.sqrt((rho - 4) * (rho - 2) * top / (top - 4) / (top - 2) / rho)
        return r * m * np.sqrt(1 - faded) / (np.sqrt(v) + eps)

    def adamax(self, g, betas=(0.9, 0.999), eps=1e-8):
        self.state["u"] = np.maximum(betas[1] * self.state.get("u", 0), abs(g) + eps)
        return self.average("m", g, betas[0]) / (1 - betas[0] ** self.t) / self.state["u"]

    def adadelta(self, g, rho=0.9, eps=1e-6):
        s = self.average("s", g**2, rho)
        delta = g * np.sqrt(self.state.get("u", 0) + eps) / np.sqrt(s + eps)
        self.average("u", delta**2, rho)
        return delta

    def asgd(self, g, lambd=1e-4, alpha=0.75, t0=1e6):
        direction = (g + lambd * self.p) / (1 + lambd * self.lr * (self.t - 1)) ** alpha
        self.average("a", self.p - self.lr * direction, 1 - 1 / max(1, self.t - 1 - t0))
        return direction

    def rprop(self, g, etas=(0.5, 1.2), step_sizes=(1e-6, 50)):
        turn = g * self.state.get("previous", 0)
        factor = np.where(turn > 0, etas[1], np.where(turn < 0, etas[0], 1))
        self.state["size"] = np.clip(self.state["size"] * factor, *step_sizes)
        self.state["previous"] = np.where(turn < 0, 0, g)
        return np.sign(self.state["previous"]) * self.state["size"] / self.lr

    def lamb(self, g, betas=(0.9, 0.999), eps=1e-6):
        u = self.adam(g, betas, eps) + self.decay * self.decoupled * self.p
        norms = np.linalg.norm(self.p), np.linalg.norm(u)
        return u * (norms[0] / norms[1] if all(norms) else 1)

    def adafactor(self, g, beta2_decay=-0.8, eps=(None, 1e-3), d=1.0):
        if not g.size:
            return g
        beta, floor = 1 - self.t**beta2_decay, self.precision if eps[0] is None else eps[0]
        if g.ndim < 2:
            v = self.average("v", g**2, beta)
        else:
            row = self.average("row", (g**2).mean(-1, keepdims=True), beta)
            column = self.average("column", (g**2).mean(-2, keepdims=True), beta)
            v = row * column / np.maximum(row.mean(-2, keepdims=True), floor)
        u = g / np.sqrt(np.maximum(v, float(floor) ** 2))
        rate = max(eps[1], np.sqrt((self.before**2).mean())) * min(self.lr, self.t**-0.5)
        return u / max(1, np.sqrt((u**2).mean()) / d) * rate / self.lr

    def muon(self, g, momentum=0.95, nesterov=True, ns_steps=5, adjust_lr_fn=None, use_muon=True):
        if g.ndim != 2 or not use_muon:
            return self.adam(g)
        m = self.average("momentum", g, momentum)
        m = momentum * m + (1 - momentum) * g if nesterov else m
        # The iteration acts on each singular value alone.
        left, s, right = np.linalg.svd(m / max(np.linalg.norm(m), 1e-7), full_matrices=False)
        for _ in range(ns_steps):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        ratio = 0.04 * max(g.shape) if adjust_lr_fn else max(1, len(g) / max(g.shape[1], 1))
        return left * s @ right * np.sqrt(ratio)

    def schedulefreeadamw(self, g, betas=(0.9, 0.999), eps=1e-8, warmup_steps=0, r=0):
        rates = self.lr * np.minimum(np.arange(1, self.t + 1) / max(warmup_steps, 1), 1)
        weights = np.arange(1, self.t + 1) ** r * rates**2
        v = self.average("v", g**2, betas[1]) / (1 - betas[1] ** self.t)
        u = g / (np.sqrt(v) + eps) + self.decay * self.decoupled * self.p
        x = (self.p - (1 - betas[0]) * self.state["z"]) / betas[0]
        z = self.state["z"] = self.state["z"] - rates[-1] * u
        self.x = x + weights[-1] / weights.sum() * (z - x)
        return (self.p - (betas[0] * self.x + (1 - betas[0]) * z)) / self.lr


OPTIONS = {
    "SGD": [
        {},
        {"momentum": 0.9},
        {"momentum": 0.8, "dampening": 0.3},
        {"dampening": 0.5},
        {"momentum": 0.9, "nesterov": True},
    ],
    "Momentum": [{}, {"momentum": 0.5}],
    "RMSprop": [
        {},
        {"alpha": 0.9, "eps": 1e-3},
        {"centered": True},
        {"momentum": 0.7},
        {"centered": True, "momentum": 0.7},
    ],
    "Adam": [
        {},
        {"betas": (0.5, 0.9), "eps": 1e-2},
        {"betas": (0.0, 0.0)},
        {"amsgrad": True, "betas": (0.9, 0.9)},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "Adagrad": [{}, {"lr_decay": 0.1, "initial_accumulator_value": 2.0, "eps": 0.01}],
    "Lion": [{}, {"betas": (0.5, 0.8)}],
    "AdamW": [{}, {"amsgrad": True, "betas": (0.8, 0.95)}],
    "NAdam": [{}, {"betas": (0.8, 0.9), "momentum_decay": 0.3, "decoupled_weight_decay": True}],
    "RAdam": [{}, {"betas": (0.8, 0.9), "eps": 0.01}],
    "Adamax": [{}, {"betas": (0.5, 0.8), "eps": 0.01}],
    "Adadelta": [{}, {"rho": 0.5, "eps": 0.1}],
    "ASGD": [{}, {"lambd": 0.001, "alpha": 0.5, "t0": 2}],
    "Rprop": [{}, {"etas": (0.7, 1.1), "step_sizes": (1e-3, 0.1)}],
    "LAMB": [{}, {"betas": (0.5, 0.9), "eps": 0.01}],
    "Adafactor": [{}, {"beta2_decay": -0.3, "eps": (0.1, 2.0), "d": 1.1}],
    "Muon": [
        {},
        {"use_muon": False},
        {"momentum": 0.5, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"},
    ],
    "ScheduleFreeAdamW": [{}, {"betas": (0.8, 0.9), "warmup_steps": 3, "r": 1}],
}
WHOLE_TENSOR = "LAMB", "Adafactor", "Muon"
ELEMENTWISE = [name for name in OPTIONS if name not in WHOLE_TENSOR]

CASES = [
    (name, {"lr": 0.01} | options | common)
    for name, variants in OPTIONS.items()
    for options in variants
    for common in ({}, {"weight_decay": 0.05, "maximize": True})
]


def case_id(value):
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else None
