"""Dropout, input scales and ensembles."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from torch.nn import functional as F

import fastopt as fo
from tests.test_model import LOSSES, problem

ALL = {"dropout": 0.3, "input_scale": True, "members": 3}


def mixed(key, steps):
    for shift, factor in steps:
        key = (key ^ (key >> shift)) * key.dtype.type(factor)
    return key


def mix64(key):
    key = mixed(key, [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)])
    return key ^ (key >> 31)


def mask(model, member, depth, step, rows, seed=0):
    """What a hidden layer's values are multiplied by, worked out apart from the kernel."""
    salt = np.random.SeedSequence(seed, spawn_key=(member, depth)).generate_state(1, np.uint64) // 2
    key = mix64(mix64(salt + mix64(np.uint64([step]))) + rows.astype(np.uint64))[:, None]
    x = key.astype(np.uint32) + np.arange(model.sizes[1 + depth], dtype=np.uint32)
    x = mixed(x, [(16, 0x85EBCA6B)])
    x = (x ^ (x >> 13) ^ (key >> 32).astype(np.uint32)) * np.uint32(0xC2B2AE35)
    return (x >= int(model.dropout * 2**32)) / (1 - model.dropout)


def members_scores(model, params, X, step=None, rows=None):
    arrays, scores = iter(params), []
    for member in range(model.members):
        x = torch.tensor(X) * (next(arrays) if model.input_scale else 1)
        for depth in range(len(model.sizes) - 2):
            x = getattr(F, model.activation)(x @ next(arrays) + next(arrays))
            if step is not None:
                x = x * torch.tensor(mask(model, member, depth, step, rows))
        scores.append(x @ next(arrays) + next(arrays))
    return scores


def training_loss(model, params, X, y, step, rows):
    scores = members_scores(model, params, X, step, rows)
    return sum(LOSSES[model.loss](each, torch.tensor(y)) for each in scores) / len(scores)


def tensors(model):
    return [torch.tensor(p, dtype=torch.float64, requires_grad=True) for p in model.params]


@given(
    sizes=st.lists(st.integers(1, 90), min_size=3, max_size=5),
    loss=st.sampled_from(list(LOSSES)),
    activation=st.sampled_from(["relu", "silu"]),
    dropout=st.sampled_from([0, 0.2, 0.9]),
    input_scale=st.booleans(),
    members=st.integers(1, 3),
    rows=st.integers(1, 900),
    threads=st.integers(1, 3),
)
def test_any_mix_matches_autograd(
    sizes, loss, activation, dropout, input_scale, members, rows, threads
):
    fo.set_num_threads(threads)
    sizes[-1] += loss == "softmax"
    options = {"dropout": dropout, "input_scale": input_scale, "members": members}
    model, X, y = problem(sizes, loss, rows, activation=activation, dtype="float64", **options)
    for param in model.params:
        param += np.random.default_rng(1).normal(0, 0.1, param.shape)
    params = tensors(model)
    expected = training_loss(model, params, X, y, 7, np.arange(rows))
    expected.backward()
    value, grads = model.loss_and_grad(X, y, step=7)
    assert_allclose(value, expected.item(), 1e-12)
    for grad, param in zip(grads, params, strict=True):
        assert_allclose(grad, param.grad.numpy(), 1e-9, 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
def test_a_fit_takes_torchs_steps_and_predicts_from_the_mean_score(dtype, tolerance):
    model, X, y = problem([6, 40, 20, 4], "softmax", 5000, activation="silu", dtype=dtype, **ALL)
    params, data = tensors(model), fo.Dataset(X, y)
    optimizer, loader = fo.SGD(model.params, 0.1), fo.Loader(data, 900, seed=1)
    for _ in range(2):
        fo.fit(model, optimizer, loader)
    theirs, numbers = (
        torch.optim.SGD(params, 0.1),
        fo.Loader(fo.Dataset(np.arange(5000), y), 900, seed=1),
    )
    for step, rows in enumerate(batch[0].copy() for _ in range(2) for batch in numbers):
        theirs.zero_grad()
        training_loss(model, params, X[rows], y[rows], step, rows).backward()
        theirs.step()
    for ours, param in zip(model.params, params, strict=True):
        assert_allclose(ours, param.detach(), atol=tolerance)
    scores = torch.stack(members_scores(model, params, X)).mean(0).detach()
    assert_allclose(model.predict_proba(X), softmax(scores.numpy(), axis=1), atol=tolerance)
    loss = F.cross_entropy(scores, torch.tensor(y)).item()
    assert model.evaluate(data)["loss"] == pytest.approx(loss, abs=tolerance)


def test_masks_are_independent():
    model, rows = fo.MLP([1, 64, 64, 1], dropout=0.25), np.arange(20_000)
    places = [
        (0, 0, 0, rows),
        (1, 0, 0, rows),
        (0, 1, 0, rows),
        (0, 0, 1, rows),
        (0, 0, 0, rows + 1),
    ]
    kept = np.hstack([mask(model, *place) > 0 for place in places])
    noise = 5 / np.sqrt(len(rows))
    assert_allclose(kept.mean(axis=0), 0.75, atol=noise / 2)
    assert_allclose(np.corrcoef(kept.T), np.eye(kept.shape[1]), atol=noise)


def test_resuming_and_storing_keep_every_bit(rng, tmp_path):
    data = fo.Dataset(X := rng.standard_normal((3000, 5)), X[:, 0] > 0)

    def train(epochs, checkpoint=None, **changed):
        model = fo.MLP([5, 20, 1], seed=4, **ALL | changed)
        fo.fit(model, fo.Adam(model.params), fo.Loader(data, 70), epochs, checkpoint=checkpoint)
        return model

    train(1, tmp_path / "run")
    resumed, unbroken = train(3, tmp_path / "run"), train(3)
    for copy in (resumed, fo.MLP.load(tmp_path / "run"), pickle.loads(pickle.dumps(resumed))):
        assert_array_equal(copy.predict_proba(X), unbroken.predict_proba(X))
        assert (
            copy.loss_and_grad(*data[:], step=1)[0] == unbroken.loss_and_grad(*data[:], step=1)[0]
        )
    with pytest.raises(ValueError, match="dropout"):
        train(4, tmp_path / "run", dropout=0.2)


def test_bad_options_are_named():
    with pytest.raises(ValueError, match=r"dropout must be in \[0, 1\)"):
        fo.MLP([2, 3, 1], dropout=1)
    with pytest.raises(ValueError, match="needs a hidden layer"):
        fo.MLP([2, 1], dropout=0.1)
    with pytest.raises(ValueError, match="members must be at least 1"):
        fo.MLP([2, 1], members=0)
    with pytest.raises(TypeError, match="input_scale must be True or False"):
        fo.MLP([2, 1], input_scale=0.5)
    with pytest.raises(TypeError, match="needs step="):
        fo.MLP([1, 3, 1], dropout=0.1).loss_and_grad([1], [1])
