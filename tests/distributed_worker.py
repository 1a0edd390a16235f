"""Run by torchrun on two processes: each strategy must end where one process does."""

import os
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.testing import assert_close

import fastopt as fo
import fastopt.torch as ft

X = np.random.default_rng(0).standard_normal((64, 5))
DATA = fo.Dataset(X, X[:, :1] * X[:, 1:2])
SETTINGS = {"lr": 0.05, "eps": 1e-2, "clip_norm": 0.2, "ema": 0.7}


def make_net():
    torch.manual_seed(0)
    # The last layer has one row, so one rank's shard of it is empty.
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).double()


def sharded():
    return fully_shard(make_net(), mesh=init_device_mesh("cpu", (2,)))


def weights(net):
    return [p.full_tensor() if hasattr(p, "full_tensor") else p.clone() for p in net.parameters()]


def train(net, optimizer, loader):
    for xb, yb in loader:
        (net(xb) - yb).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights(net)


def main(folder):
    loader = ft.Loader(DATA, 4)  # made before the process group, as under Lightning
    dist.init_process_group("gloo")
    assert len(loader) == 8
    alone = make_net()
    single = ft.AdamW(alone.parameters(), **SETTINGS)
    expected = train(alone, single, ft.Loader(DATA, 8, rank=0, world_size=1))

    net = nn.parallel.DistributedDataParallel(make_net(), gradient_as_bucket_view=True)
    assert_close(train(net, ft.AdamW(net.parameters(), **SETTINGS), loader), expected)

    net = nn.parallel.DistributedDataParallel(make_net())
    zero = ZeroRedundancyOptimizer(net.parameters(), ft.AdamW, **SETTINGS)
    assert_close(train(net, zero, ft.Loader(DATA, 4)), expected)

    results = []
    for name in ("AdamW", "LAMB"):
        for early in (False, True):
            net = nn.parallel.DistributedDataParallel(make_net())
            optimizer = getattr(ft, name)(net.parameters(), step_in_backward=early)
            results.append(train(net, optimizer, ft.Loader(DATA, 4)))
    assert_close(results[::2], results[1::2], rtol=0, atol=0)
    with pytest.raises(ValueError, match="lamb needs whole tensors"):
        train(net := sharded(), ft.LAMB(net.parameters()), ft.Loader(DATA, 4))

    net = sharded()
    optimizer = ft.AdamW(net.parameters(), **SETTINGS)
    assert_close(train(net, optimizer, ft.Loader(DATA, 4)), expected)
    assert_close(optimizer.grad_norm, single.grad_norm)
    with optimizer.averaged(), single.averaged():
        assert_close(weights(net), weights(alone))

    nets = sharded(), sharded()
    first, second = (ft.AdamW(net.parameters(), state_dtype="int8", **SETTINGS) for net in nets)
    train(nets[0], first, ft.Loader(DATA, 4))
    checkpoint.save(dict(enumerate(get_state_dict(nets[0], first))), checkpoint_id=folder)
    saved = dict(enumerate(get_state_dict(nets[1], second)))
    checkpoint.load(saved, checkpoint_id=folder)
    set_state_dict(nets[1], second, model_state_dict=saved[0], optim_state_dict=saved[1])
    resumed = train(nets[1], second, ft.Loader(DATA, 4))
    assert_close(resumed, train(nets[0], first, ft.Loader(DATA, 4)), rtol=0, atol=0)

    print("all strategies match", flush=True)
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort while the interpreter shuts down


if __name__ == "__main__":
    main(sys.argv[1])
