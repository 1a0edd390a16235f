"""Textbook float64 optimizers, written without reference to the package's own rules."""

import numpy as np


class Reference:
    def __init__(self, name, param, **settings):
        self.p, self.t, self.state = np.array(param, np.float64), 0, {}
        self.direction = getattr(self, name.lower())
        self.lr = settings.pop("lr")
        self.sign = -1 if settings.pop("maximize", False) else 1
        self.decoupled = settings.pop("decoupled_weight_decay", name in ("AdamW", "Lion"))
        self.decay = settings.pop("weight_decay", 0.01 if name == "AdamW" else 0)
        self.settings = settings

    def step(self, grad):
        if grad is None:
            return
        self.t += 1
        g = self.sign * np.asarray(grad, np.float64)
        if self.decoupled:
            self.p = self.p - self.lr * self.decay * self.p
        elif self.decay:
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
}

CASES = [
    (name, {"lr": 0.01} | options | common)
    for name, variants in OPTIONS.items()
    for options in variants
    for common in ({}, {"weight_decay": 0.05, "maximize": True})
]


def case_id(value):
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else None
