"""Embeddings of ids and of numbers, and sparse features, against torch's autograd."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from torch.nn import functional as F

import fastopt as fo
from tests.test_layers import mask, tensors
from tests.test_rows import summed


def pieces_below(x, knots):
    """The paper's encoding, (rows, columns, pieces)."""
    with np.errstate(invalid="ignore"):
        shares = (x[:, :, None] - knots[:, :-1]) / np.diff(knots)
    return torch.tensor(np.clip(np.nan_to_num(shares), 0, 1))


def scores_of(model, params, X, ids, step=None):
    X = X.toarray() if sparse.issparse(X) else X
    arrays, scores = iter(params), []
    for member in range(model.members):
        x = torch.tensor((X - model.scaling[0]) / model.scaling[1] if model.scaling else X)
        parts = [x * next(arrays) if model.input_scale else x]
        if model.numeric_embeddings:
            encoded = pieces_below(X, model.knots)
            parts.append(torch.einsum("rcp,cpw->rcw", encoded, next(arrays)).flatten(1))
        for field in range(len(model.embeddings)):
            parts.append(F.embedding(torch.tensor(ids[:, field]), next(arrays), sparse=True))
        x = torch.cat(parts, 1)
        for depth in range(len(model.sizes) - 2):
            x = getattr(F, model.activation)(x @ next(arrays) + next(arrays))
            if step is not None:
                x = x * torch.tensor(mask(model, member, depth, step, np.arange(len(X))))
        scores.append(x @ next(arrays) + next(arrays))
    return torch.stack(scores)


def table(rng, rows, columns, counts):
    X = rng.standard_normal((rows, columns)) * (rng.random((rows, columns)) < 0.4)
    ids = (np.array(counts) * rng.random((rows, len(counts))) ** 2).astype(np.int64)
    return X, ids, np.sin(X.sum(axis=1) + ids.sum(axis=1))


@given(
    columns=st.sampled_from([0, 1, 5, 40]),
    hidden=st.lists(st.integers(1, 70), max_size=2),
    outputs=st.sampled_from([1, 3]),
    embeddings=st.lists(st.tuples(st.integers(1, 50), st.integers(1, 35)), max_size=3),
    numeric=st.sampled_from([None, None, (1, 1), (5, 3), (48, 8)]),
    is_sparse=st.booleans(),
    extras=st.sampled_from([{}, {}, {"members": 2}, {"input_scale": True}, {"activation": "silu"}]),
    rows=st.sampled_from([1, 7, 900]),
    threads=st.integers(1, 3),
)
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_any_mix_matches_autograd(
    dropout, columns, hidden, outputs, embeddings, numeric, is_sparse, extras, rows, threads
):
    fo.set_num_threads(threads)
    rng = np.random.default_rng(0)
    columns = columns or int(not embeddings or bool(numeric) or "input_scale" in extras)
    options = {"embeddings": embeddings, "numeric_embeddings": numeric, "dtype": "float64"}
    sizes, dropout = [columns, *hidden, outputs], dropout * bool(hidden)
    model = fo.MLP(sizes, "squared", dropout=dropout, **options, **extras)
    for param in model.params:
        param += rng.normal(0, 0.1, param.shape)
    X, ids, _ = table(rng, rows, columns, [count for count, _ in embeddings])
    X, y = sparse.csr_array(X) if is_sparse else X, rng.standard_normal((rows, outputs))
    ids = ids if embeddings else None
    if numeric:
        model.standardize(X[: rows // 2 + 1])  # so that some values lie outside the knots
    params = tensors(model)
    expected = (scores_of(model, params, X, ids, 7) - torch.tensor(y)).square().mean()
    expected.backward()
    value, grads = model.loss_and_grad(X, y, ids=ids, step=7)
    assert_allclose(value, expected.item(), 1e-11)
    for grad, param in zip(grads, params, strict=True):
        dense = summed(grad, param.shape) if isinstance(grad, fo.Rows) else grad
        assert_allclose(dense, param.grad.to_dense(), 1e-9, 1e-9)
    mean = scores_of(model, params, X, ids).mean(0).detach()
    assert_allclose(model.predict(X, ids).reshape(rows, -1), mean, 1e-10, 1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("float64", 1e-9)])
@pytest.mark.parametrize("batch_size", [700, 40_000])
def test_a_fit_takes_the_steps_of_sparse_adam(rng, dtype, tolerance, batch_size):
    X, ids, y = table(rng, 4 * batch_size + 11, 3, [3000, 7])
    model = fo.MLP([3, 16, 1], "squared", "silu", dtype, embeddings=[(3000, 8), (7, 3)])
    params, data = tensors(model), fo.Dataset(X, y, ids=ids.astype(np.int16))
    optimizer = fo.Adam(model.params, 0.01, eps=1e-4, eps_uncorrected=True)
    fo.fit(model, optimizer, fo.Loader(data, batch_size), 2)
    theirs, loader = torch.optim.SparseAdam(params, 0.01, eps=1e-4), fo.Loader(data, batch_size)
    for xb, yb, batch_ids in (batch for _ in range(2) for batch in loader):
        theirs.zero_grad()
        scores = scores_of(model, params, xb, batch_ids.astype(int))
        F.mse_loss(scores.ravel(), torch.tensor(yb)).backward()
        for param in params[2:]:
            param.grad = param.grad.to_sparse()
        theirs.step()
    for ours, param in zip(model.params, params, strict=True):
        assert_allclose(ours, param.detach(), atol=tolerance)
    expected = scores_of(model, params, X, ids).detach().ravel()
    assert_allclose(model.predict(data), expected, atol=10 * tolerance)


@pytest.mark.parametrize("sizes", [[300, 1], [300, 20, 1], [300, 900, 700, 1]])
@pytest.mark.parametrize("batch_size", [30, 3000])
def test_a_sparse_fit_equals_a_loop_of_ones_own(rng, sizes, batch_size):
    rows = 2 * batch_size + 5
    X = sparse.random_array((rows, 300), density=0.02, rng=rng, format="coo")
    data = fo.Dataset(X, X.sum(axis=1) > 3, rng.random(rows), ids=rng.integers(0, 90, rows))
    models = [fo.MLP(sizes, dtype="float64", embeddings=[(90, 4)]) for _ in "ab"]
    ours, own = (fo.AdamW(m.params, 0.01, clip_norm=0.1, ema=0.8) for m in models)
    fo.fit(models[0], ours, fo.Loader(data, batch_size))
    for xb, yb, weights, ids in fo.Loader(data, batch_size):
        grads = models[1].loss_and_grad(xb, yb, weights, ids)[1]
        for grad in grads:  # fit divides by the mean weight of all rows
            getattr(grad, "values", grad)[...] *= weights.mean() / data[:][2].mean()
        own.step(grads)
    with ours.averaged(), own.averaged():
        for a, b in zip(*(model.params for model in models), strict=True):
            assert_allclose(a, b, atol=1e-8)


@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_and_dense_features_agree_over_many_pieces(rng, standardize):
    X = sparse.csr_matrix(rng.poisson(0.1, (150_000, 30)))
    y, models = X @ rng.standard_normal(30), [fo.MLP([30, 8, 1], "squared") for _ in "ab"]
    for model, features in zip(models, (X, X.toarray()), strict=True):
        loader = fo.Loader(fo.Dataset(features, y), 60_000)
        fo.fit(model, fo.SGD(model.params, 0.01), loader, 2, standardize=standardize)
    assert_allclose(models[0].predict(X), models[1].predict(X.toarray()), atol=1e-4)
    assert_allclose(models[1].predict(X), models[1].predict(X.toarray()), atol=1e-5)


def test_ids_alone_learn_a_rating_matrix(rng):
    users, items = rng.standard_normal((2, 60, 2))
    ids = rng.integers(0, 60, (40_000, 2))
    y = (users[ids[:, 0]] * items[ids[:, 1]]).sum(axis=1)
    train, held_out = fo.Dataset(None, y, ids=ids).split(0.1)
    model = fo.MLP([0, 64, 1], "squared", embeddings=[(60, 8)] * 2)
    fo.fit(model, fo.Adam(model.params, 0.01), fo.Loader(train, 200), 8, standardize=True)
    assert model.evaluate(held_out)["rmse"] < 0.15 * y.std()
    assert model.loss_and_grad(*held_out[:])[0] == pytest.approx(
        model.evaluate(held_out)["loss"], 1e-5
    )


def test_knots_spend_every_piece_on_a_column_of_mostly_zeros(rng):
    X = np.c_[rng.random(9000) * (rng.random(9000) < 0.05), rng.integers(0, 3, 9000), np.ones(9000)]
    model = fo.MLP([3, 1], numeric_embeddings=(10, 2))
    with pytest.raises(ValueError, match="first call fit"):
        model.predict(X)
    fo.fit(model, fo.SGD(model.params), fo.Loader(fo.Dataset(X, X[:, 1] > 0)))
    assert_allclose(model.knots[0], np.linspace(0, 1, 11), atol=0.06)
    assert_array_equal(model.knots[1:, :4], [[0, 1, 2, np.inf], [1, np.inf, np.inf, np.inf]])


@pytest.mark.parametrize("large", [False, True])
def test_resuming_and_storing_keep_every_bit(rng, tmp_path, large):
    X, ids, y = table(rng, 3000, 4, [500, 9])
    data, held_out = fo.Dataset(X, y, ids=ids).save(tmp_path / "data").split(0.1)
    options = {"embeddings": [(10**6 if large else 500, 9), (9, 2)], "numeric_embeddings": (6, 2)}

    def train(epochs, checkpoint=None):
        model = fo.MLP([4, 20, 1], "squared", dropout=0.1, **options)
        optimizer, loader = fo.Adam(model.params, ema=0.9), fo.Loader(data, 70)
        fo.fit(
            model, optimizer, loader, epochs, validation=held_out, patience=5, checkpoint=checkpoint
        )
        return model

    train(1, tmp_path / "run")
    resumed, unbroken = train(3, tmp_path / "run"), train(3)
    for copy in (resumed, fo.MLP.load(tmp_path / "run"), pickle.loads(pickle.dumps(resumed))):
        assert_array_equal(copy.predict(X, ids), unbroken.predict(X, ids))


def test_training_never_copies_large_tables(rng):
    model, (X, ids, y) = (
        fo.MLP([2, 1], "squared", embeddings=[(10**6, 16)]),
        table(rng, 5000, 2, [9]),
    )
    optimizer, loader = fo.Adam(model.params), fo.Loader(fo.Dataset(X, y, ids=ids))
    fo.fit(model, optimizer, loader)
    tracemalloc.start()
    fo.fit(model, optimizer, loader, 2, validation=loader.dataset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.params[0].nbytes / 10


@pytest.mark.parametrize("count", [50, 10**7])
@pytest.mark.parametrize("bad", [-1, 9, 2**62])
def test_an_id_out_of_range_is_named_and_changes_nothing(rng, count, bad):
    X, ids, y = table(rng, 5000, 2, [50, 9])
    ids[4321, 1] = bad
    model = fo.MLP([2, 4, 1], "squared", embeddings=[(count, 1), (9, 2)])
    before, data = [param.copy() for param in model.params], fo.Dataset(X, y, ids=ids)
    for call in (
        lambda: fo.fit(model, fo.Adam(model.params), fo.Loader(data, 100)),
        lambda: model.predict(X, ids),
        lambda: model.evaluate(data),
        lambda: model.loss_and_grad(X, y, ids),
    ):
        with pytest.raises(fo.DataError, match=f"row 4321, field 1 is {bad}: .* ids 0 to 8"):
            call()
    for param, old in zip(model.params, before, strict=True):
        assert_array_equal(param, old)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_a_bad_sparse_value_is_named(bad):
    X = sparse.csr_array(([1.0, bad], ([3, 700], [2, 40])), (900, 50))
    model = fo.MLP([50, 4, 1])
    with pytest.raises(fo.DataError, match="row 700, column 40"):
        fo.fit(model, fo.Adam(model.params), fo.Loader(fo.Dataset(X, np.ones(900)), 64))
    with pytest.raises(fo.DataError, match="row 700, column 40"):
        model.predict(X)


def test_what_does_not_fit_is_named():
    X, model = np.ones((4, 2)), fo.MLP([2, 1], embeddings=[(3, 2)] * 2)
    with pytest.raises(ValueError, match="needs ids="):
        model.predict(X)
    with pytest.raises(ValueError, match="1 fields, but the model has 2 embeddings"):
        model.predict(X, [0, 1, 2, 0])
    with pytest.raises(ValueError, match="1 fields, but the model has 0 embeddings"):
        fo.MLP([2, 1]).predict(X, [0, 1, 2, 0])
    with pytest.raises(TypeError, match="ids must be integers"):
        model.predict(X, X)
    with pytest.raises(TypeError, match=r"embedding 0 must be a pair \(count, width\), got 3"):
        fo.MLP([2, 1], embeddings=(3, 2))
    with pytest.raises(ValueError, match="the width of embedding 1 must be at least 1"):
        fo.MLP([2, 1], embeddings=[(3, 2), (3, 0)])
    with pytest.raises(ValueError, match="each size must be at least 1"):
        fo.MLP([0, 1])
