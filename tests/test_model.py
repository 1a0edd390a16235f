"""Losses, gradients, predictions and files."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from sklearn import metrics
from torch.nn import functional as F

import fastopt as fo

LOSSES = {
    "logistic": F.binary_cross_entropy_with_logits,
    "softmax": F.cross_entropy,
    "squared": F.mse_loss,
}


def problem(sizes, loss="logistic", rows=50, **options):
    rng, model = np.random.default_rng(0), fo.MLP(sizes, loss, **options)
    for bias in model.params[1::2]:
        bias += rng.normal(0, 0.3, bias.shape)
    y = rng.integers(0, sizes[-1], rows) if loss == "softmax" else rng.random((rows, sizes[-1]))
    return model, rng.standard_normal((rows, sizes[0])), y


def autograd(model, X, y, weights=None, activation=None, loss=None):
    """Scores, loss and gradients in float64."""
    params = [torch.tensor(p, dtype=torch.float64, requires_grad=True) for p in model.params]
    scores = torch.tensor(X, dtype=torch.float64) @ params[0] + params[1]
    for W, b in zip(params[2::2], params[3::2], strict=True):
        scores = (activation or getattr(torch, model.activation))(scores) @ W + b
    loss = loss or partial(LOSSES[model.loss], reduction="none")
    by_row = loss(scores, torch.tensor(y)).reshape(len(X), -1).mean(1)
    weights = torch.ones(len(X)) if weights is None else torch.tensor(weights)
    loss = (by_row * weights).sum() / weights.sum()
    loss.backward()
    return scores.detach(), loss.item(), [param.grad.numpy() for param in params]


def check_gradients(model, X, y, *weights, **references):
    tolerance = 1e-5 if model.dtype == np.float32 else 1e-12
    (loss, grads), (_, expected_loss, expected) = (
        model.loss_and_grad(X, y, *weights),
        autograd(model, X, y, *weights, **references),
    )
    assert_allclose(loss, expected_loss, tolerance, tolerance)
    for grad, reference in zip(grads, expected, strict=True):
        assert_allclose(grad, reference, tolerance, tolerance, strict=False)
        assert grad.shape == reference.shape


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("sizes", "loss", "rows"),
    [
        ([32, 1], "logistic", 70_001),
        ([32, 64, 32, 1], "logistic", 1000),
        ([3, 17, 4], "logistic", 1),
        ([3, 21, 70, 99], "softmax", 2),
        ([3, 21, 70, 99], "softmax", 770),
        ([18, 100, 50, 7], "softmax", 1003),
        ([784, 10], "softmax", 33),
        ([5, 1, 130, 3], "squared", 200),
        ([9, 500, 800, 1], "squared", 60),
    ],
)
def test_gradients_match_autograd(sizes, loss, rows, activation, dtype):
    check_gradients(*problem(sizes, loss, rows, activation=activation, dtype=dtype))


@given(
    sizes=st.lists(st.integers(1, 140), min_size=2, max_size=5),
    loss=st.sampled_from(list(LOSSES)),
    activation=st.sampled_from(["relu", "tanh"]),
    rows=st.integers(1, 900),
    threads=st.integers(1, 5),
)
def test_any_shape_with_sample_weights(sizes, loss, activation, rows, threads):
    fo.set_num_threads(threads)
    sizes[-1] += loss == "softmax"
    weights = np.random.default_rng(1).random(rows)
    check_gradients(*problem(sizes, loss, rows, activation=activation, dtype="float64"), weights)


@given(
    sizes=st.sampled_from(
        [[1, 600, 1000, 1], [9000, 33, 1], [17, 401, 700, 130, 3], [3, 9000, 1, 9000, 40]]
    ),
    activation=st.sampled_from(["relu", "tanh"]),
    rows=st.sampled_from([1, 2, 3, 7, 24, 33, 60, 390]),
    threads=st.sampled_from([1, 2, 3, 16]),
)
def test_wide_layers_that_threads_share_by_columns(sizes, activation, rows, threads):
    fo.set_num_threads(threads)
    model, X, y = problem(sizes, "squared", rows, activation=activation, dtype="float64")
    check_gradients(model, X, y)
    assert_allclose(model.predict(X).reshape(rows, -1), autograd(model, X, y)[0], atol=1e-11)


@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", ""])
def test_narrower_vector_units(python, features):
    from fastopt.kernels.linalg.tiles import VECTOR_BYTES

    if VECTOR_BYTES < 32:
        pytest.skip("this processor has one vector width")
    program = """
        from tests.test_model import check_gradients, problem
        check_gradients(*problem([19, 70, 33, 1], rows=101))
        check_gradients(*problem([19, 70, 5], "softmax", activation="tanh"))
        check_gradients(*problem([90, 901, 600, 5], "softmax", rows=21))
        print(fo.kernels.linalg.tiles.VECTOR_BYTES)
    """
    width = python(program, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)
    assert width == ("32" if features else "16")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_scores_keep_their_precision(dtype):
    z = np.concatenate([np.geomspace(1e-20, 80, 300), -np.geomspace(1e-20, 80, 300)]).astype(dtype)
    model, tolerance = fo.MLP([1, 1], dtype=dtype), 4 * np.finfo(dtype).eps
    model.params = [[[1]], [0]]
    assert_allclose(model.predict_proba(z)[:, 1], 1 / (1 + np.exp(-z.astype("g"))), tolerance)
    assert model.loss_and_grad([[1e30], [-1e30]], [0, 0])[0] == pytest.approx(5e29)
    model = fo.MLP([1, 1, 1], "squared", "tanh", dtype)
    model.params = [[[1]], [0], [[1]], [0]]
    assert_allclose(model.predict(z), np.tanh(z.astype("g")), tolerance)


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", ">i2", "i4", "u4", "i8", "u8", "f2", ">f4", "g"]
)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_features_of_any_dtype(rng, dtype, layout):
    model = fo.MLP([300, 2], "squared", dtype="float64")
    X = layout(rng.integers(0 if "u" in dtype else -100, 100, (20, 3, 100)).astype(dtype))
    expected = X.reshape(20, -1).astype(float) @ model.params[0]
    assert_allclose(model.predict(X), expected, atol=1e-11)


def test_every_finite_float16():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    model = fo.MLP([1, 1], "squared")
    model.params = [[[1]], [0]]
    assert_array_equal(model.predict(values), values.astype(np.float32))


@pytest.mark.parametrize(
    ("loss", "outputs", "shape", "columns"),
    [
        ("logistic", 1, (), 2),
        ("logistic", 3, (3,), 3),
        ("softmax", 4, (), 4),
        ("squared", 1, (), 0),
        ("squared", 2, (2,), 0),
    ],
)
def test_predictions_have_scikit_learns_shapes(loss, outputs, shape, columns):
    model, X, y = problem([5, 8, outputs], loss, rows=300_000 // outputs)
    scores = autograd(model, X, y)[0]
    assert model.predict(X).shape == (len(X), *shape)
    assert model.predict(X[:0]).shape == (0, *shape)
    if loss == "squared":
        assert_allclose(model.predict(X), scores.reshape(len(X), *shape), atol=1e-5)
        return
    expected = scores.softmax(1) if loss == "softmax" else scores.sigmoid()
    expected = torch.hstack([1 - expected, expected]) if outputs == 1 else expected
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    labels = expected > 0.5 if shape else expected.argmax(1)
    assert (model.predict(X) != labels.numpy()).sum() <= 1  # a tie may round either way


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_match_scikit_learn(rng, weighted):
    model, X, y = problem([3, 1], rows=5000, dtype="float64")
    X, y, weights = X.round(), y.ravel().round(), rng.random(5000) if weighted else None
    data, options = fo.Dataset(X, y, *[weights][:weighted]), {"sample_weight": weights}
    assert model.evaluate(data) == pytest.approx(
        {
            "loss": metrics.log_loss(y, model.predict_proba(X), **options),
            "accuracy": metrics.accuracy_score(y, model.predict(X), **options),
            "auc": metrics.roc_auc_score(y, model.predict_proba(X)[:, 1], **options),
        }
    )
    model = fo.MLP([3, 1], "squared")
    rmse = metrics.root_mean_squared_error(y, model.predict(X), **options)
    assert model.evaluate(data) == pytest.approx({"loss": rmse**2, "rmse": rmse})


def test_timestamps_are_centred_before_they_are_narrowed():
    seconds = 1_700_000_000 + np.arange(100)  # float32 would merge these into one or two values
    model = fo.MLP([2, 1], "squared")
    model.params = [[[1], [1]], [0]]
    X = np.stack([seconds, np.full(100, 7)], axis=1)
    model.standardize(X)
    assert_allclose(model.predict(X), (seconds - seconds.mean()) / seconds.std(), atol=1e-6)


def test_threads_share_a_model():
    model, X, _ = problem([8, 30, 3], "softmax", rows=20_000)
    with ThreadPoolExecutor(4) as pool:
        for result in list(pool.map(model.predict_proba, [X] * 12)):
            assert_array_equal(result, model.predict_proba(X))


def test_assigning_to_params_writes_through():
    model = fo.MLP([2, 1], "squared")
    model.params[0] = [[1], [2]]
    model.params[1] += 3
    assert model.predict([[1, 1]]) == [6]
    with pytest.raises(ValueError, match=r"expected shape \(2, 1\)"):
        model.params[0] = np.zeros(2)


def test_saving_loading_and_pickling(tmp_path):
    model, X, _ = problem([4, 6, 3], "softmax", activation="tanh", dtype="float64")
    model.standardize(X * 3 + 1)
    model.save(tmp_path / "model.safetensors")
    for twin in (fo.MLP.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
    assert_array_equal(
        load_file(tmp_path / "model.safetensors")["model.weights.0"], model.params[0]
    )


def test_files_that_are_not_models(tmp_path):
    path = tmp_path / "file"
    fo.MLP([3, 1]).save(path)
    for contents in (path.read_bytes()[:-3], pickle.dumps(fo.MLP([3, 1])), b""):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a readable fastopt model"):
            fo.MLP.load(path)
    save_file({}, path, {"format": "fastopt model", "version": "99"})
    with pytest.raises(ValueError, match="needs a newer fastopt"):
        fo.MLP.load(path)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_prediction_names_a_bad_value(bad):
    model, X, _ = problem([4, 3, 1], activation="tanh")
    X[41, 2] = bad
    with pytest.raises(fo.DataError, match="feature at row 41, column 2"):
        model.predict(X)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"loss must be one of .*softmax, squared or a Loss"):
        fo.MLP([3, 1], loss="hinge")
    with pytest.raises(ValueError, match="softmax needs two outputs"):
        fo.MLP([3, 1], loss="softmax")
    with pytest.raises(ValueError, match=r"features have shape \(5, 4\).*needs 3"):
        fo.MLP([3, 1]).predict(np.zeros((5, 4)))
    with pytest.raises(TypeError, match="on a GPU"):
        fo.MLP([3, 1]).predict(type("OnGpu", (), {"__cuda_array_interface__": {}})())


@pytest.mark.parametrize("positives", [20, 300_000, 999_980])
@pytest.mark.parametrize("scores", ["spread", "sorted", "narrow", "tied"])
@pytest.mark.parametrize("weighted", [False, True])
def test_auc_of_many_rows(rng, monkeypatch, positives, scores, weighted):
    monkeypatch.setattr("fastopt.models.auc._MOST_POINTS", 8192)  # so that summaries are merged too
    y = rng.permutation(10**6) < positives
    x = rng.standard_normal(len(y), np.float32) + y
    x = {"spread": x, "sorted": x, "narrow": x * 1e-4 - 5, "tied": x.round()}[scores]
    order = np.argsort(x) if scores == "sorted" else slice(None)
    weights = [rng.pareto(1, len(y))] * weighted
    model = fo.MLP([1, 1])
    model.params[0] = [[1]]
    found = model.evaluate(fo.Dataset(x[order], y[order], *(w[order] for w in weights)))["auc"]
    totals = [
        np.bincount(np.unique(x, return_inverse=True)[1], side * (weights or [1])[0])
        for side in (y, ~y)
    ]
    exact = (
        (totals[0] * (totals[1].cumsum() - totals[1] / 2)).sum() / totals[0].sum() / totals[1].sum()
    )
    assert found == pytest.approx(exact, abs=3e-4)


@pytest.mark.parametrize("name", ["sizes", "loss", "activation", "dtype"])
def test_what_kernels_are_built_on_cannot_be_assigned(name):
    model = pickle.loads(pickle.dumps(fo.MLP([3, 1])))
    with pytest.raises(AttributeError, match=f"{name} is fixed when the MLP is made"):
        setattr(model, name, getattr(model, name))
