import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.reference import OPTIONS


def make_data(rows=500):
    X = np.random.default_rng(0).standard_normal((rows, 4))
    return X, (X[:, 0] * X[:, 1] > 0).astype(int)


def setup(data=None, rule=fo.Adam, lr=0.01, batch_size=64, loss="logistic", outputs=1, **options):
    model = fo.MLP([4, 16, outputs], loss)
    return (
        model,
        rule(model.params, lr=lr, **options),
        fo.Loader(fo.Dataset(*(data or make_data())), batch_size),
    )


def flat(model):
    return np.concatenate([param.ravel() for param in model.params])


@pytest.mark.parametrize("batch_size", [1, 64, 500])
@pytest.mark.parametrize("name", OPTIONS)
def test_fit_is_the_plain_python_loop(name, batch_size):
    options = {"rule": getattr(fo, name), "lr": fo.schedules.inverse_time(0.01, 0.1, every=3)}
    (model, *rest), (twin, optimizer, loader) = (
        setup(batch_size=batch_size, **options) for _ in "ab"
    )
    history, losses = fo.fit(model, *rest, epochs=2), []
    for _ in range(2):
        for xb, yb in loader:
            loss, grads = twin.loss_and_grad(xb, yb)
            optimizer.step(grads)
            losses.append(loss)
    assert_array_equal(flat(model), flat(twin))
    assert_allclose(history.trace[1], losses, 1e-12)
    assert history.lr == [0.01, options["lr"](len(loader))]


def test_groups_have_their_own_rates_and_other_parameters_stay_frozen():
    model, _, loader = setup()
    before = copy.deepcopy(model.params)
    groups = [{"params": model.params[3]}, {"params": model.params[2], "lr": 0}]
    fo.fit(model, fo.SGD(groups, lr=0.1), loader)
    assert [(a != b).any() for a, b in zip(before, model.params, strict=True)] == [0, 0, 0, 1]


def test_epoch_loss_weighs_a_short_batch_by_its_rows():
    data = make_data(65)
    model, optimizer, loader = setup(data, lr=0)
    history = fo.fit(model, optimizer, loader, validation=fo.Dataset(*data))
    assert_allclose(history.loss + history.val_loss, model.loss_and_grad(*data)[0], 1e-12)


@pytest.mark.parametrize("batch_size", [1000, 5_000_000])
def test_5m_losses_and_gradients_add_up_in_bounded_memory(batch_size):
    data = fo.Dataset(np.broadcast_to(0.3, (5_000_000, 2)), np.broadcast_to(0, 5_000_000))
    model = fo.MLP([2, 1])
    model.params = [np.zeros((2, 1)), [0]]
    model.predict([[0, 0]])  # compiles
    optimizer = fo.Momentum(model.params, lr=0, momentum=0)
    optimizer.step([np.zeros_like(param) for param in model.params])
    tracemalloc.start()
    history = fo.fit(model, optimizer, fo.Loader(data, batch_size), validation=data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(history.loss + history.val_loss, np.log(2), 1e-6)
    assert_allclose(optimizer.state_dict()["groups"][0]["slots"]["v"][0], 0.15, 2e-4)
    assert len(history.trace[0]) <= 2048
    assert history.trace[0][-1] == 5_000_000 // batch_size
    assert peak < 150e6


def test_five_fits_of_one_epoch_are_one_fit_of_five():
    a, b = (setup(lr=fo.schedules.exponential(0.05, 0.9, every=8)) for _ in "ab")
    losses = [fo.fit(*a, epochs=1, standardize=True).loss[0] for _ in range(5)]
    assert losses == fo.fit(*b, epochs=5, standardize=True).loss
    assert_array_equal(flat(a[0]), flat(b[0]))


@pytest.mark.parametrize(("loss", "outputs"), [("logistic", 1), ("softmax", 2)])
def test_weights_act_like_repeated_rows(loss, outputs):
    X, y = make_data()
    counts, options = 1 + 2 * y, {"rule": fo.SGD, "lr": 0.5, "batch_size": 9999}
    runs = [
        ((X.repeat(counts, 0), y.repeat(counts)), None),
        ((X, y, counts), None),
        ((X, y), {1: 3}),
        ((X, y, counts * 7), [1, 1]),
    ]
    results = []
    for data, class_weight in runs:
        model, *rest = setup(data, loss=loss, outputs=outputs, **options)
        history = fo.fit(model, *rest, 5, class_weight=class_weight, validation=fo.Dataset(*data))
        results.append([*flat(model), *history.loss, *history.val_loss])
    assert_allclose(results[1:], [results[0]] * 3, atol=1e-5)


def test_balanced_classes_and_batches_of_one():
    y = np.arange(4000) % 10 == 0
    model = fo.MLP([1, 1])
    optimizer = fo.SGD(model.params, lr=fo.schedules.inverse_time(0.1, every=100))
    fo.fit(
        model, optimizer, fo.Loader(fo.Dataset(np.zeros(4000), y), 1), 3, class_weight="balanced"
    )
    assert model.predict_proba([0])[0, 1] == pytest.approx(0.5, abs=0.03)


def test_early_stopping_restores_the_best_weights(rng):
    X, _ = make_data(60)
    model, *rest = setup((X, rng.integers(0, 2, 60)), lr=0.05)
    validation = fo.Dataset(*make_data(200))
    history = fo.fit(model, *rest, epochs=500, validation=validation, patience=4)
    assert history.stopped_early
    assert len(history.loss) == history.best_epoch + 5
    assert model.evaluate(validation)["loss"] == min(history.val_loss)


def test_a_callback_sees_each_epoch_may_set_the_rate_and_may_stop():
    model, optimizer, loader = setup()

    def halve(history):
        optimizer.lr /= 2
        return len(history.loss) == 3

    assert fo.fit(model, optimizer, loader, 9, callback=halve).lr == [0.01, 0.005, 0.0025]


def test_progress_bar(capsys):
    fo.fit(*setup(), epochs=2)
    assert capsys.readouterr().err == ""
    fo.fit(*setup(), epochs=2, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("rule", [fo.SGD, fo.Adam])
def test_a_huge_rate_names_the_step(rule, loss):
    model, *rest = setup(rule=rule, lr=1e9, loss=loss)
    before = flat(model)
    with pytest.raises(fo.DivergenceError, match=r"at step 2: .*Lower the learning rate"):
        fo.fit(model, *rest)
    assert_array_equal(flat(model), before)


def test_an_outlier_is_not_divergence():
    X, y = make_data()
    y[77] = 10**7
    assert fo.fit(*setup((X, y), loss="squared", batch_size=1)).loss[0] > 1e11


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("loss", "array", "at", "value", "message"),
    [
        ("logistic", 0, (321, 2), np.nan, "the feature at row 321, column 2 is nan"),
        ("squared", 0, (321, 0), np.inf, "the feature at row 321, column 0 is inf"),
        ("squared", 1, 9, np.nan, "the target at row 9 is nan"),
        ("logistic", 1, 400, -1, "the label at row 400 is -1.0: .* from 0 to 1"),
        ("softmax", 1, 400, 3, "the label at row 400 is 3.0: .* from 0 to 2"),
        ("softmax", 1, 400, 0.5, "the label at row 400 is 0.5"),
        ("logistic", 2, 5, -2, "the weight at row 5 is -2"),
    ],
)
def test_bad_data_is_named_and_nothing_changes(loss, array, at, value, message, standardize):
    data = [*(a.astype(float) for a in make_data()), np.ones(500)]
    data[array][at] = value
    model, optimizer, loader = setup(data, loss=loss, outputs=3 if loss == "softmax" else 1)
    before = flat(model)
    with pytest.raises(fo.DataError, match=message):
        fo.fit(model, optimizer, loader, standardize=standardize)
    assert_array_equal(flat(model), before)
    assert (optimizer.steps, loader.state_dict()["batch"], model.scaling) == (0, 0, None)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_model_and_its_optimizer_are_copied_together(clone):
    twin = clone(run := setup())
    assert fo.fit(*twin, 2).loss == fo.fit(*run, 2).loss
    assert_array_equal(flat(twin[0]), flat(run[0]))


def test_a_ranks_loader_is_refused():
    model, optimizer, loader = setup()
    with pytest.raises(ValueError, match="only 1/4 of the rows"):
        fo.fit(model, optimizer, fo.Loader(loader.dataset, world_size=4))


def test_the_loss_of_an_epoch_begun_earlier_is_the_mean_of_the_rows_seen():
    model, optimizer, loader = setup(lr=0)
    batches = iter(loader)
    next(batches), next(batches)
    saved, rest = loader.state_dict(), fo.Dataset(*map(np.concatenate, zip(*batches, strict=True)))
    loader.load_state_dict(saved)
    expected = [model.evaluate(data)["loss"] for data in (rest, loader.dataset)]
    assert fo.fit(model, optimizer, loader, 2).loss == pytest.approx(expected)


@pytest.mark.parametrize("patience", [None, 9])
def test_the_average_is_what_is_validated_and_what_patience_keeps(patience):
    (model, *rest), (twin, optimizer, loader) = (setup(lr=0.3, ema=0.9) for _ in "ab")
    held_out, losses, averages = fo.Dataset(*make_data(90)), [], []
    history = fo.fit(model, *rest, 5, validation=held_out, patience=patience)
    for _ in range(5):
        fo.fit(twin, optimizer, loader)
        with optimizer.averaged():
            losses.append(twin.evaluate(held_out)["loss"])
            averages.append(flat(twin))
    assert history.val_loss == losses
    assert_array_equal(flat(model), averages[np.argmin(losses)] if patience else flat(twin))


@pytest.mark.parametrize("name", ["dataset", "batch_size", "drop_last"])
def test_a_callback_cannot_swap_what_the_loader_is_built_on(name):
    *run, loader = setup()
    with pytest.raises(ValueError, match=f"{name} is fixed when the Loader is made"):
        fo.fit(*run, loader, 2, callback=lambda _: setattr(loader, name, getattr(loader, name)))


def test_bad_arguments():
    model, optimizer, loader = setup()
    with pytest.raises(ValueError, match="made from this model's params"):
        fo.fit(model, setup()[1], loader)
    with pytest.raises(TypeError, match=r"expected Dataset\(X, y\)"):
        fo.fit(model, optimizer, loader, validation=make_data())
    with pytest.raises(ValueError, match="patience needs validation"):
        fo.fit(model, optimizer, loader, patience=2)
    with pytest.raises(fo.DataError, match="in the validation data, the label at row 0"):
        fo.fit(model, optimizer, loader, validation=fo.Dataset(np.zeros((1, 4)), [2]))
    assert optimizer.steps == 0


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("unit", [4000, 1e-4])
def test_amounts_far_from_one_start_at_their_mean(rng, loss, unit):
    X = rng.standard_normal((20_000, 4))
    mean = unit * np.exp(0.5 * np.tanh(X[:, 0]))
    model, data = fo.MLP([4, 32, 1], loss), fo.Dataset(X, mean * rng.gamma(20, 1 / 20, len(X)))
    fo.fit(model, fo.Adam(model.params, 0.003), fo.Loader(data, 100), 5)
    assert np.abs(np.log(model.predict(X) / mean)).mean() < 0.05
    assert np.abs(np.log(model.predict(2 * X) / unit)).max() < 3


def test_a_row_on_which_ones_own_loss_fails_is_named(rng):
    relative = fo.Loss("relative", lambda z, y: (z - y) ** 2 / y, lambda z, y: 2 * (z - y) / y)
    y = 1 + rng.random(3000)
    y[2222] = 0
    model, data = fo.MLP([1, 1], relative), fo.Dataset(rng.random(3000), y)
    with pytest.raises(fo.DataError, match="relative loss or its slope is not finite at row 2222"):
        fo.fit(model, fo.Adam(model.params), fo.Loader(data, 100))
