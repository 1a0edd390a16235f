"""Sparse gradients in `fastopt.torch`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fastopt.torch as ft
from tests.reference import ELEMENTWISE, OPTIONS, Reference
from tests.test_rows import step_rows

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")


def make_table(height=300, dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Embedding(height, 6, sparse=True, padding_idx=1, dtype=dtype)


def train(table, optimizer, steps, count=40):
    for step in steps:
        optimizer.zero_grad()
        random = torch.rand(count * (step != 2), generator=torch.Generator().manual_seed(step))
        table((random**3 * table.num_embeddings).long()).sin().sum().backward()
        optimizer.step()
    return table.weight


TORCHS = [
    ("SparseAdam", {"eps": 0.01}),
    ("SparseAdam", {"maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
]


@pytest.mark.parametrize(("height", "count"), [(300, 40), (50_000, 20_000)])
@pytest.mark.parametrize("order", [(ft, ft, ft), (torch.optim, ft, torch.optim)])
@pytest.mark.parametrize(("name", "settings"), TORCHS)
def test_results_and_checkpoints_are_torchs(name, settings, order, height, count):
    table, twin, saved = make_table(height), make_table(height), None
    theirs = getattr(torch.optim, name)(twin.parameters(), 0.001, **settings)
    for leg, module in enumerate(order):
        optimizer = getattr(module, name)(table.parameters(), 0.001, **settings)
        if saved:
            optimizer.load_state_dict(saved)
        train(table, optimizer, range(4 * leg, 4 * leg + 4), count)
        saved = copy.deepcopy(optimizer.state_dict())
    assert_close(table.weight, train(twin, theirs, range(12), count), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE if name != "SGD"])
def test_sparse_and_dense_with_decay_clipping_and_an_average(rng, name):
    starts = rng.standard_normal((40, 3)), rng.standard_normal(5)
    settings = {"lr": 0.01, "weight_decay": 0.1} | OPTIONS[name][-1]
    params, averages = [torch.tensor(start) for start in starts], [0, 0]
    references = [Reference(name, start, **settings) for start in starts]
    optimizer = getattr(ft, name)(params, clip_norm=2.0, ema=0.8, **settings)
    for step in range(1, 13):
        rows = rng.integers(0, 30, 6)
        sparse = torch.sparse_coo_tensor(rows[None], rng.standard_normal((6, 3)), (40, 3))
        dense = sparse.to_dense().numpy(), rng.standard_normal(5)
        params[0].grad, params[1].grad = (
            sparse.to_dense() if step == 5 else sparse,
            torch.tensor(dense[1]),
        )
        optimizer.step()
        scale = min(2 / (np.sqrt(sum(np.square(grad).sum() for grad in dense)) + 1e-6), 1)
        step_rows(references[0], range(40) if step == 5 else rows, scale * dense[0])
        references[1].step(scale * dense[1])
        averages = [0.8 * a + 0.2 * r.p for a, r in zip(averages, references, strict=True)]
        if step == 8:
            optimizer.load_state_dict(optimizer.state_dict())
    assert_close(params, [torch.tensor(r.p) for r in references])
    with optimizer.averaged():
        assert_close(params, [torch.tensor(a / (1 - 0.8**12)) for a in averages])


@pytest.mark.parametrize("state_dtype", [None, "int8"])
def test_sgd_decays_only_rows_that_have_moved(state_dtype):
    table = make_table(dtype=torch.bfloat16)
    before = table.weight.clone()
    optimizer = ft.SGD(table.parameters(), 0.5, 0.9, weight_decay=0.1, state_dtype=state_dtype)
    for row in (3, 4):
        optimizer.zero_grad()
        table(torch.tensor([row])).sum().backward()
        earlier = table.weight.clone()
        optimizer.step()
    for old in (before, earlier):
        assert (table.weight != old).any(1).nonzero().ravel().tolist() == [3, 4]


@pytest.mark.parametrize(("name", "settings"), TORCHS[::2])
def test_a_gradient_that_is_sparse_along_two_axes(name, settings):
    results = []
    for module in (ft, torch.optim):
        torch.manual_seed(0)
        param = nn.Parameter(torch.randn(7, 9, dtype=torch.float64))
        optimizer = getattr(module, name)([param], 0.1, **settings)
        for _ in range(4):
            optimizer.zero_grad()
            param.gather(1, torch.randint(9, (7, 3)), sparse_grad=True).square().sum().backward()
            optimizer.step()
        results.append(param)
    assert_close(*results)


def test_a_rule_of_whole_tensors_refuses_them_and_muons_adamw_takes_them():
    table, twin = make_table(), make_table()
    with pytest.raises(ValueError, match="is sparse, and lamb needs whole tensors"):
        train(table, ft.LAMB(table.parameters()), [0])
    muon, adamw = (
        ft.Muon(table.parameters(), use_muon=False),
        ft.AdamW(twin.parameters(), weight_decay=0.1),
    )
    assert_close(train(table, muon, range(3)), train(twin, adamw, range(3)))


def test_rows_that_adagrad_never_met_are_saved_at_their_initial_value():
    sums = []
    for module in (ft, torch.optim):
        table = torch.nn.Embedding(4, 2, sparse=True)
        optimizer = module.Adagrad(table.parameters(), initial_accumulator_value=0.1)
        table(torch.tensor([1])).sum().backward()
        optimizer.step()
        sums.append(optimizer.state_dict()["state"][0]["sum"])
    assert_close(*sums)
