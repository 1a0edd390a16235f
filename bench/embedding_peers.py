"""Epochs of models with embeddings in torch, FBGEMM and JAX, from fastopt's initial weights."""

from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from torch.nn import functional as F

from bench.trainers import JaxScan, dense_scores


class TorchSparse:
    """All fields share one table, which is faster than a table for each."""

    def __init__(self, model, arrays, batch_size):
        tables = model.named_params["embeddings"]
        self.dense = [torch.tensor(p, requires_grad=True) for p in model.params[len(tables) :]]
        self.optimizers = [torch.optim.Adam(self.dense, fused=True)]
        self.arrays, self.batch_size = list(map(torch.from_numpy, arrays)), batch_size
        self.make_tables(tables)

    def make_tables(self, tables):
        self.table = torch.from_numpy(np.concatenate(tables)).requires_grad_()
        self.starts = torch.tensor([0, *map(len, tables[:-1])]).cumsum(0)
        self.optimizers.append(torch.optim.SparseAdam([self.table]))

    def look_up(self, ids):
        return F.embedding(ids + self.starts, self.table, sparse=True).flatten(1)

    def __call__(self, shuffle=True):
        """Returns the mean loss."""
        losses, count = [], len(self.arrays[0])
        for rows in (torch.randperm if shuffle else torch.arange)(count).split(self.batch_size):
            X, y, ids = (array.index_select(0, rows) for array in self.arrays)
            scores = dense_scores(self.dense, torch.cat([X, self.look_up(ids)], 1))
            loss = F.binary_cross_entropy_with_logits(scores[:, 0], y)
            loss.backward()
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.item() * len(rows))
        return sum(losses) / count


class Fbgemm(TorchSparse):
    """Row-wise Adagrad, which it applies during backward."""

    def make_tables(self, tables):
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

        place = tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU
        self.bags = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(*table.shape, *place) for table in tables],
            optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=0.01,
        )
        for own, table in zip(self.bags.split_embedding_weights(), tables, strict=True):
            own.copy_(torch.from_numpy(table))

    def look_up(self, ids):
        return self.bags(ids.T.reshape(-1).long(), torch.arange(ids.numel() + 1))


def has_fbgemm():
    return find_spec("fbgemm_gpu") is not None


class JaxNumeric(JaxScan):
    """Numeric embeddings, as the paper's product or as a lookup; then SiLU and dropout."""

    def __init__(self, model, X, y, batch_size, lookup):
        knots = (model.knots - model.scaling[0][:, None]) / model.scaling[1][:, None]
        self.knots, self.lookup, self.dropout = jnp.array(knots, "float32"), lookup, model.dropout
        super().__init__(
            model, ((X - model.scaling[0]) / model.scaling[1]).astype("f"), y, batch_size
        )

    def embed(self, increments, x):
        low, gaps = self.knots[:, :-1], jnp.diff(self.knots)
        if not self.lookup:
            return jnp.einsum(
                "rcp,cpw->rcw", jnp.clip((x[..., None] - low) / gaps, 0, 1), increments
            )
        at = jnp.arange(len(low)), (x[..., None] >= low[:, 1:]).sum(axis=-1)
        share = jnp.clip((x - low[at]) / gaps[at], 0, 1)[..., None]
        return (increments.cumsum(axis=1) - increments)[at] + share * increments[at]

    def loss(self, params, xb, yb, step):
        x = jnp.hstack([xb, self.embed(params[0], xb).reshape(len(xb), -1)])
        for depth, (W, b) in enumerate(zip(params[1:-2:2], params[2:-2:2], strict=True)):
            key = jax.random.fold_in(jax.random.key(depth), step)
            x = jax.nn.silu(x @ W + b)
            x = x * jax.random.bernoulli(key, 1 - self.dropout, x.shape) / (1 - self.dropout)
        return optax.sigmoid_binary_cross_entropy((x @ params[-2] + params[-1])[:, 0], yb).mean()
