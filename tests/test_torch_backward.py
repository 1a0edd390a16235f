"""`step_in_backward=True` gives an ordinary step's weights, or raises."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fastopt.torch as ft
from tests.reference import OPTIONS


class Net(nn.Module):
    """It uses a layer twice, and another only at times."""

    def __init__(self, sparse=False, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.reentrant = nn.Embedding(20, 8, sparse=sparse), reentrant
        self.shared, self.rare = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, step):
        x = self.shared(self.table(torch.arange(step, step + 5))).tanh()
        x = self.rare(x) if step % 3 == 1 else x
        if self.reentrant is None:
            return self.shared(x).square().mean()
        return checkpoint(self.shared, x, use_reentrant=self.reentrant).square().mean()


def usual(net, optimizer, step):
    optimizer.zero_grad()
    net(step).backward()
    optimizer.step()


def assert_same(loop=usual, kind=ft.AdamW, make=Net, **settings):
    results = []
    for early in (False, True):
        optimizer = kind((net := make()).parameters(), 0.01, step_in_backward=early, **settings)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for step in range(6):
            loop(net, optimizer, step)
            scheduler.step()
        results.append((list(net.parameters()), optimizer.state_dict()["state"]))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIONS)
def test_every_rule_gives_the_same_bits(name):
    assert_same(kind=getattr(ft, name), **OPTIONS[name][-1])


@pytest.mark.parametrize(
    "make", [lambda: Net(sparse=True), lambda: Net(reentrant=False), lambda: Net().bfloat16()]
)
def test_sparse_checkpointed_and_compact_models(make):
    assert_same(make=make, state_dtype="int8", ema=0.9)


def test_gradients_are_applied_and_freed_by_backward():
    net = Net()
    optimizer, before = ft.SGD(net.parameters(), 1, step_in_backward=True), net.shared.bias.clone()
    net(0).backward()
    assert [param.grad for param in net.parameters()] == [None] * 5
    assert not torch.equal(net.shared.bias, before)
    optimizer.step()


def accumulating(net, optimizer, step):
    optimizer.zero_grad()
    with optimizer.accumulating():
        net(step).backward()
    net(step + 1).backward()
    optimizer.step()


def with_a_closure(net, optimizer, step):
    optimizer.step(lambda: (net.zero_grad(), net(step).backward()))


def keeping_zeros(net, optimizer, step):
    optimizer.zero_grad(set_to_none=False)
    net(step).backward()
    optimizer.step()


def with_a_hook(net, optimizer, step):
    with optimizer.register_step_pre_hook(
        lambda *_: nn.utils.clip_grad_value_(net.parameters(), 0.01)
    ):
        usual(net, optimizer, step)


def unfreezing(net, optimizer, step):
    net.shared.requires_grad_(step > 2)
    usual(net, optimizer, step)


def resuming(net, optimizer, step):
    optimizer.load_state_dict(optimizer.state_dict())
    usual(net, optimizer, step)


@pytest.mark.parametrize(
    "loop", [accumulating, with_a_closure, keeping_zeros, with_a_hook, unfreezing, resuming]
)
def test_other_loops(loop):
    assert_same(loop)


MISTAKES = {
    "second gradient": lambda net, _: net(1).backward(),
    "joint norm": lambda net, _: nn.utils.clip_grad_norm_(net.parameters(), 1),
    "cannot be clipped": lambda net, _: nn.utils.clip_grad_value_(net.parameters(), 1),
    "cannot be discarded": lambda _, optimizer: optimizer.zero_grad(),
    "settings of group 0 changed": lambda _, optimizer: optimizer.param_groups[0].update(lr=1),
    "another gradient": lambda net, _: setattr(net.shared.bias, "grad", torch.ones(8)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_what_comes_between_backward_and_step_raises(message):
    optimizer = ft.AdamW((net := Net()).parameters(), step_in_backward=True)
    net(0).backward()
    with pytest.raises(RuntimeError, match=message):
        MISTAKES[message](net, optimizer)
        optimizer.step()


def test_what_cannot_be_right_raises():
    with pytest.raises(ValueError, match="clip_norm needs the joint norm"):
        ft.AdamW(Net().parameters(), clip_norm=1, step_in_backward=True)
    optimizer = ft.AdamW((net := Net(reentrant=True)).parameters(), step_in_backward=True)
    with pytest.raises(RuntimeError, match=r"use_reentrant=False|modified by an inplace"):
        usual(net, optimizer, 0)
    optimizer = ft.AdamW((net := Net()).parameters(), step_in_backward=True)
    (scaler := torch.amp.GradScaler("cpu")).scale(net(0)).backward()
    with pytest.raises(RuntimeError, match="cannot be used with a GradScaler"):
        scaler.step(optimizer)


def test_a_copy_has_its_own_hooks_and_an_old_optimizer_none():
    net = Net()
    old, new = (ft.SGD(net.parameters(), lr, step_in_backward=True) for lr in (1, 0))
    twin, copied = copy.deepcopy((net, new))
    for model, optimizer in ((net, new), (twin, copied)):
        usual(model, optimizer, 0)
        assert model.shared.bias.grad is None
        assert torch.equal(model.shared.bias, Net().shared.bias)
    del old, new, optimizer
    gc.collect()
    net(0).backward()
    assert net.shared.bias.grad is not None


def test_the_models_zero_grad_raises_only_before_the_step():
    optimizer = ft.AdamW((net := Net()).parameters(), step_in_backward=True)
    usual(net, optimizer, 0)
    net.zero_grad()
    net(1).backward()
    with pytest.raises(RuntimeError, match="step_in_backward"):
        net.zero_grad()


def test_a_later_hook_gets_its_gradient():
    def clamp(param):
        param.grad.clamp_(-1e-3, 1e-3)

    def loop(net, optimizer, step):
        with net.shared.weight.register_post_accumulate_grad_hook(clamp):
            usual(net, optimizer, step)

    assert_same(loop)


def test_it_can_be_switched_off_and_on():
    optimizer = ft.AdamW((net := Net()).parameters(), step_in_backward=True)
    for early in (False, True):
        optimizer.step_in_backward, before = early, net.shared.weight.clone()
        net(0).backward()
        assert torch.equal(net.shared.weight, before) != early
