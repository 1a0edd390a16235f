"""Torch's optimizers at their fastest, and the check that steppers' `weights` agree."""

from importlib.util import find_spec

import numpy as np
import torch

from bench.race import Entry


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
