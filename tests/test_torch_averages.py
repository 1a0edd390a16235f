"""The average in `fastopt.torch`: BatchNorm's buffers, export, and schedule-free modes."""

import copy

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import update_bn
from torch.testing import assert_close

import fastopt.torch as ft


def make_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, affine=False), nn.Linear(4, 1)).double()


def batch(step):
    return torch.randn(16, 3, generator=torch.Generator().manual_seed(step)).double() + step


def train(net, optimizer, steps):
    """Returns the model's state after each step."""
    states = []
    for step in steps:
        optimizer.zero_grad()
        net(batch(step)).sin().mean().backward()
        optimizer.step()
        states.append(copy.deepcopy(net.state_dict()))
    return states


@pytest.mark.parametrize("named", [False, True])
def test_update_bn_inside_the_block_leaves_the_live_model_alone(named):
    net, other = make_net(), make_net()
    live = train(net, optimizer := ft.Adam(net.parameters(), 0.1, ema=0.9), range(5))[-1]
    with optimizer.averaged(*[net] * named):
        update_bn([batch(9)], net)
        update_bn([batch(9)], other)
        assert_close(net[1].running_mean, net[0](batch(9)).mean(0))
    assert_close(net.state_dict(), live, rtol=0, atol=0)
    assert other[1].num_batches_tracked == 1


def test_buffers_are_averaged_saved_and_exported():
    net = make_net()
    first, second = (ft.Adam(net.parameters(), 0.1, ema=0.8) for _ in "ab")
    first.average_buffers(net)
    states = train(net, first, range(3))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="call average_buffers"):
        second.averaged_state_dict(net)
    second.average_buffers(net)
    states += train(net, second, range(3, 6))
    weights = 0.8 ** torch.arange(5, -1, -1, dtype=torch.float64)
    expected = {
        name: sum(w * state[name] for w, state in zip(weights, states, strict=True)) / weights.sum()
        for name in states[0]
    }
    assert_close(
        second.averaged_state_dict(net), expected | {"1.num_batches_tracked": torch.tensor(6)}
    )
    assert_close(net.state_dict(), states[-1], rtol=0, atol=0)


def test_schedule_free_eval_and_train_survive_a_checkpoint():
    net, twin = make_net(), make_net()
    optimizer, unbroken = (ft.ScheduleFreeAdamW(each.parameters(), 0.1) for each in (net, twin))
    train(net, optimizer, range(4))
    average = optimizer.averaged_state_dict(net)
    assert not torch.allclose(average["0.weight"], net[0].weight)
    optimizer.eval()
    optimizer.eval()
    assert_close([net.state_dict(), optimizer.averaged_state_dict(net)], [average] * 2)
    with pytest.raises(RuntimeError, match=r"call optimizer.train\(\)"):
        optimizer.step()
    (resumed := ft.ScheduleFreeAdamW(net.parameters())).load_state_dict(optimizer.state_dict())
    resumed.train()
    assert_close(train(net, resumed, range(4, 7))[-1], train(twin, unbroken, range(7))[-1])


def test_what_would_lose_the_average_or_the_raw_weights_is_refused():
    optimizer = ft.AdamW(torch.nn.Linear(2, 2).parameters(), ema=0.9)
    with pytest.raises(ValueError, match="none of the optimizer's parameters"):
        optimizer.averaged_state_dict(torch.nn.Linear(2, 2))
    with optimizer.averaged(), pytest.raises(RuntimeError, match="outside the block"):
        optimizer.state_dict()
