"""An epoch of Adam on an MLP in JAX and in torch, from the same weights as fastopt's model."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from torch.nn import functional as F


class JaxScan:
    """The whole epoch in one jitted scan, with the data in memory and NumPy's fast permutation."""

    def __init__(self, model, X, y, batch_size):
        self.params = [jnp.array(param) for param in model.params]
        optimizer, self.rng = optax.adam(1e-3), np.random.default_rng(0)
        self.state, self.data, self.batch_size = (
            optimizer.init(self.params),
            (jnp.array(X), jnp.array(y)),
            batch_size,
        )

        self.softmax = model.loss == "softmax"

        def epoch(params, state, batches, X, y):
            def step(carry, rows):
                grads = jax.grad(self.loss)(carry[0], X[rows], y[rows], carry[1][0].count)
                updates, state = optimizer.update(grads, carry[1])
                return (optax.apply_updates(carry[0], updates), state), None

            return jax.lax.scan(step, (params, state), batches)[0]

        self.epoch = jax.jit(epoch, donate_argnums=(0, 1))

    def loss(self, params, xb, yb, step):
        scores = xb @ params[0] + params[1]
        for W, b in zip(params[2::2], params[3::2], strict=True):
            scores = jax.nn.relu(scores) @ W + b
        if self.softmax:
            return optax.softmax_cross_entropy_with_integer_labels(scores, yb).mean()
        return optax.sigmoid_binary_cross_entropy(scores[:, 0], yb).mean()

    def __call__(self, shuffle=True):
        order = (self.rng.permutation if shuffle else np.arange)(len(self.data[0])).astype(np.int32)
        batches = order[: len(order) // self.batch_size * self.batch_size].reshape(
            -1, self.batch_size
        )
        self.params, self.state = jax.block_until_ready(
            self.epoch(self.params, self.state, batches, *self.data)
        )

    def weights(self):
        return list(map(np.array, self.params))


def dense_scores(params, x):
    scores = torch.addmm(params[1], x, params[0])
    for W, b in zip(params[2::2], params[3::2], strict=True):
        scores = torch.addmm(b, scores.relu_(), W)
    return scores


class TorchEager:
    def __init__(self, model, X, y, batch_size):
        self.params = [torch.tensor(param, requires_grad=True) for param in model.params]
        self.optimizer, self.softmax = (
            torch.optim.Adam(self.params, fused=True),
            model.loss == "softmax",
        )
        self.X, self.y, self.batch_size = torch.from_numpy(X), torch.from_numpy(y), batch_size
        self.scores = partial(dense_scores, self.params)

    def __call__(self, shuffle=True):
        for rows in (torch.randperm if shuffle else torch.arange)(len(self.X)).split(
            self.batch_size
        ):
            scores, yb = self.scores(self.X.index_select(0, rows)), self.y[rows]
            loss = (
                F.cross_entropy(scores, yb)
                if self.softmax
                else F.binary_cross_entropy_with_logits(scores[:, 0], yb)
            )
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()

    def weights(self):
        return [param.detach().numpy() for param in self.params]


class _Layers(torch.nn.ParameterList):
    __call__ = torch.nn.Module.__call__

    def forward(self, x):
        return dense_scores(list(self), x)


class TorchDdp(TorchEager):
    """On this rank's rows."""

    def __init__(self, model, X, y, batch_size):
        super().__init__(model, np.ascontiguousarray(X), np.ascontiguousarray(y), batch_size)
        self.params = list(layers := _Layers(self.params))
        self.optimizer = torch.optim.Adam(self.params, fused=True)
        self.scores = torch.nn.parallel.DistributedDataParallel(
            layers, gradient_as_bucket_view=True, static_graph=True
        )
