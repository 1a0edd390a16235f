"""Other libraries' optimizers, each at its fastest. A stepper has `run` and `weights`."""

from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

from bench.race import Entry

# fastopt's class and options, then the same in torch and in Optax.
RULES = {
    "SGD": ("SGD", {}, {}, lambda lr: optax.sgd(lr)),
    "SGD with momentum": (
        "SGD",
        {"momentum": 0.9},
        {"momentum": 0.9},
        lambda lr: optax.sgd(lr, 0.9),
    ),
    "Momentum": (
        "Momentum",
        {},
        None,
        lambda lr: optax.chain(optax.ema(0.9, debias=False), optax.scale(-lr)),
    ),
    "Adagrad": ("Adagrad", {}, {}, lambda lr: optax.adagrad(lr, 0.0, 1e-20)),
    "Lion": ("Lion", {}, None, lambda lr: optax.lion(lr, weight_decay=0)),
    "RMSprop": ("RMSprop", {}, {}, lambda lr: optax.rmsprop(lr, 0.99, eps_in_sqrt=False)),
    "Adam": ("Adam", {}, {}, optax.adam),
    "AdamW": ("AdamW", {}, {}, lambda lr: optax.adamw(lr, weight_decay=0.01)),
}


class TorchStepper(Entry):
    """With `fresh`, each step gets new gradient tensors, as it does after `zero_grad()`."""

    def __init__(self, make, params, grads, fresh=False, dtype=None, device="cpu"):
        self.params = [
            torch.nn.Parameter(torch.tensor(p, dtype=dtype, device=device)) for p in params
        ]
        self.grads = [torch.as_tensor(grad, dtype=dtype, device=device) for grad in grads]
        self.assign()
        super().__init__(make(self.params), self.assign if fresh else lambda: None)

    def assign(self):
        for param, grad in zip(self.params, self.grads, strict=True):
            param.grad = None
            param.grad = grad.clone()

    def weights(self):
        return [param.detach().cpu().double().numpy() for param in self.params]


def compiled(step):
    torch._dynamo.reset()
    return torch.compile(step)


def deepspeed_adamw(params):
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return DeepSpeedCPUAdam(params, weight_decay=0.01).step


def has_deepspeed():
    return find_spec("deepspeed") is not None


class JaxStepper(Entry):
    """Jitted and donated. `optimizer` is Optax's or fastopt's."""

    def __init__(self, optimizer, params, grads):
        def optax_step(params, grads, state):
            updates, state = optimizer.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        step = jax.jit(getattr(optimizer, "step", optax_step), donate_argnums=(0, 2))
        with jax.enable_x64(params[0].dtype == np.float64):
            self.params, grads = ([jnp.array(a) for a in arrays] for arrays in (params, grads))
            self.state = optimizer.init(self.params)

        def run():
            self.params, self.state = step(self.params, grads, self.state)
            self.params[0].block_until_ready()

        super().__init__(jax.enable_x64(True)(run) if params[0].dtype == np.float64 else run)

    def weights(self):
        return [np.array(param) for param in self.params]


def make_arrays(shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [[rng.random(shape, dtype) - low for shape in shapes] for low in (0.5, -0.01)]


def check_agreement(entries, tolerance=1e-5):
    """Warm everyone up with three steps, after which their weights must match."""
    expected = None
    for name, entry in entries.items():
        if hasattr(entry, "weights"):
            for _ in range(3):
                entry.prepare()
                entry.run()
            weights = np.concatenate([w.flat[:: w.size // 1000 + 1] for w in entry.weights()])
            expected = weights if expected is None else expected
            np.testing.assert_allclose(weights, expected, atol=tolerance, err_msg=name)
