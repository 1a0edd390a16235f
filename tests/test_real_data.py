"""A published run, and real tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, make_moons

import fastopt as fo
from tests.flights import read_flights


@pytest.mark.parametrize(
    ("rule", "costs", "accuracy"),
    [
        (fo.SGD, [0.702405, 0.668101, 0.573367], 0.7167),
        (fo.Momentum, [0.702413, 0.668167, 0.573444], 0.7167),
        (fo.Adam, [0.702166, 0.167845, 0.136066], 0.9433),
    ],
)
def test_the_optimization_methods_exercise(rule, costs, accuracy):
    """Figures from deeplearning.ai's Deep Learning Specialization."""
    X, y = make_moons(300, noise=0.2, random_state=3)
    model, random = fo.MLP([2, 5, 2, 1], dtype="float64"), np.random.RandomState(3)
    for W in model.params[::2]:
        W[...] = random.randn(*W.T.shape).T * np.sqrt(2 / len(W))
    optimizer, by_epoch = rule(model.params, lr=0.0007), []
    for epoch in range(5000):
        order = np.random.RandomState(11 + epoch).permutation(300)
        loader = fo.Loader(fo.Dataset(X[order], y[order]), 64, shuffle=False)
        by_epoch += fo.fit(model, optimizer, loader).loss
    assert_allclose([by_epoch[0], by_epoch[1000], by_epoch[4000]], costs, atol=5e-7)
    assert (model.predict(X) == y).mean() == pytest.approx(accuracy, abs=5e-5)


def test_digits():
    X, y = load_digits(return_X_y=True)
    train, held_out = fo.Dataset(X / 16, y).split(0.25)
    model = fo.MLP([64, 64, 10], "softmax")
    fo.fit(model, fo.Adam(model.params, lr=3e-3), fo.Loader(train, 32), epochs=40)
    assert (model.predict(held_out) == held_out[:][1]).mean() >= 0.96


def test_late_arrivals_match_the_same_model_in_torch():
    flights = read_flights()
    late = ~(flights.arr_delay <= 15)  # a flight that never arrived was not on time
    columns = ["month", "day", "sched_dep_time", "sched_arr_time", "distance", "carrier", "origin"]
    X = pd.get_dummies(flights[columns]).to_numpy(np.float32)
    X = (X - X.mean(0, np.float64)) / X.std(0, np.float64)
    assert len(X) == 336_776
    train, held_out = fo.Dataset(X.astype(np.float32), late.to_numpy(np.float32)).split(0.2)
    model = fo.MLP([X.shape[1], 64, 32, 1])

    layers = [torch.nn.Linear(*W.shape) for W in model.params[::2]]
    for layer, W, b in zip(layers, model.params[::2], model.params[1::2], strict=True):
        layer.load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
    net = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])

    def loss(xb, yb):
        return torch.nn.functional.binary_cross_entropy_with_logits(net(xb)[:, 0], yb)

    optimizer, generator = torch.optim.Adam(net.parameters()), torch.Generator().manual_seed(0)
    xs, ys = map(torch.from_numpy, train[:])
    for _ in range(4):
        for rows in torch.randperm(len(xs), generator=generator).split(1000):
            optimizer.zero_grad()
            loss(xs[rows], ys[rows]).backward()
            optimizer.step()

    history = fo.fit(model, fo.Adam(model.params), fo.Loader(train), 4, validation=held_out)
    expected = loss(*map(torch.from_numpy, held_out[:])).item()
    assert history.val_loss[-1] == pytest.approx(expected, rel=0.01)
    assert history.validation["auc"][-1] > 0.65
