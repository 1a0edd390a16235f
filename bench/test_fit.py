"""`fit`: a shuffled epoch with Adam, from a mapped file"""

import copy
import itertools
import math

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fastopt as fo
from bench import limits
from bench.race import BEST, LIMIT, OURS, Entry, race
from bench.trainers import JaxScan, TorchEager

JAX, TORCH = "JAX `scan`", "torch"
TORCH_STEPS = 1500  # it is so much slower that it is timed on part of an epoch


def run(benchmark, data, sizes, batch_size, targets, **notes):
    batch_size = min(batch_size, len(data))
    model, (X, y) = fo.MLP(sizes, "softmax" if sizes[-1] > 1 else "logistic"), data[:]
    rows = min(len(data), TORCH_STEPS * batch_size)
    peers = {
        JAX: JaxScan(model, X, y, batch_size),
        TORCH: TorchEager(model, X[:rows], y[:rows], batch_size),
    }
    short, sample = copy.deepcopy(model), fo.Dataset(X[-50_000:], y[-50_000:])
    optimizer, loader = fo.Adam(model.params), fo.Loader(data, batch_size)
    # First everyone takes the rows in file order, and must end at the same loss.
    fo.fit(model, optimizer, fo.Loader(data, batch_size, False))
    fo.fit(
        short, fo.Adam(short.params), fo.Loader(fo.Dataset(X[:rows], y[:rows]), batch_size, False)
    )
    for peer, ours in ((peers[JAX], model), (peers[TORCH], short)):
        peer(shuffle=False)
        twin = copy.deepcopy(model)
        twin.params = peer.weights()
        noise = 0.02 if batch_size > 1 else 0.2  # single rows amplify differences in rounding
        assert ours.evaluate(sample)["loss"] == pytest.approx(twin.evaluate(sample)["loss"], noise)

    weights = [a * b for a, b in itertools.pairwise(sizes)]
    entries = {OURS: lambda: fo.fit(model, optimizer, loader), JAX: peers[JAX]}
    entries[TORCH] = Entry(peers[TORCH], share=rows / len(data))
    if len(sizes) > 2:
        entries[LIMIT] = limits.sgemm(len(data) * (6 * sum(weights) - 2 * weights[0]))
    case = f"An epoch of {'-'.join(map(str, sizes))}, batch {batch_size:,}, {len(data):,} rows"
    race(benchmark, case, entries, targets, rounds=3, rows=len(data), **notes)


@pytest.mark.parametrize(
    ("sizes", "batch_size", "targets"),
    [
        pytest.param(
            [32, 64, 32, 1], 1000, {JAX: 2, TORCH: 5, LIMIT: 0.85}, marks=pytest.mark.whole_job(1)
        ),
        ([32, 64, 32, 1], 64, {JAX: 2, TORCH: 5, LIMIT: 0.35}),
        ([32, 1], 1000, {JAX: 2.5}),
        pytest.param([32, 256, 256, 1], 1000, {JAX: 1.1, LIMIT: 0.85}, marks=pytest.mark.slow),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value),
)
def test_epoch(benchmark, folder, sizes, batch_size, targets):
    run(benchmark, fo.Dataset.open(folder), sizes, batch_size, targets)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 32, 200, 4096])
@pytest.mark.parametrize(
    "sizes", [[18, 50, 1], [54, 100, 50, 7], [784, 100, 10], [300, 1000, 1000, 10]], ids=str
)
def test_other_shapes(benchmark, scale, tmp_path, sizes, batch_size):
    weights = sum(a * b for a, b in itertools.pairwise(sizes))
    rows = scale(
        min(
            math.ceil(2e9 / weights),
            max(10**8 // weights, 300) * batch_size,
            20_000 * batch_size,
            10**6,
        )
    )
    rows = max(rows // batch_size, 3) * batch_size
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, sizes[0]), np.float32)
    y = (X[:, : max(sizes[-1], 2)] + rng.gumbel(size=(rows, max(sizes[-1], 2)))).argmax(axis=1)
    data = fo.Dataset(X, y if sizes[-1] > 1 else y.astype(np.float32)).save(tmp_path / "data")
    target = {32: 1.5, 200: 1.25}.get(batch_size, 1) if weights > 10**6 else 1
    run(benchmark, data, sizes, batch_size, {BEST: target}, family="other shapes")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_logistic_regression(benchmark, folder, scale):
    """Each side does the least work, found beforehand, that comes within 0.1% of the optimum."""
    data = fo.Dataset.open(folder)
    X, y = data[:]

    def lbfgs(iterations):
        fitted, model = (
            LogisticRegression(C=np.inf, max_iter=iterations, tol=1e-9).fit(X, y),
            fo.MLP([32, 1]),
        )
        model.params = [fitted.coef_.T, fitted.intercept_]
        return model

    def adam(epochs):
        model, loader = fo.MLP([32, 1]), fo.Loader(data, 1000)
        fo.fit(
            model,
            fo.Adam(model.params, fo.schedules.cosine(0.03, epochs * len(loader))),
            loader,
            epochs,
        )
        return model

    goal = 1.001 * lbfgs(30).evaluate(data)["loss"]
    iterations, epochs = (
        next(n for n in range(1, 200) if solve(n).evaluate(data)["loss"] < goal)
        for solve in (lbfgs, adam)
    )
    entries = {
        OURS: lambda: adam(epochs),
        "scikit-learn L-BFGS": Entry(lambda: lbfgs(iterations), spins_for=0.25),
    }
    case = (
        f"Logistic regression to 0.1% of the optimum (epochs: {epochs}; iterations: {iterations})"
    )
    race(benchmark, case, entries, {BEST: 5}, rounds=5)
