"""Losses and activations. Those that the library declares are found, so a new one is tested."""

import math
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from torch.nn import functional as F

import fastopt as fo
from fastopt.models.architecture import ACTIVATIONS, LOSSES
from tests.test_model import check_gradients, problem


def softplus(z):
    return max(z, 0.0) + math.log1p(math.exp(-abs(z)))


def squashed(z):
    return 1 / (1 + math.exp(-z))


def log_cosh(z, y, width=1.0):
    return math.log(math.cosh((z - y) / width))


def log_cosh_slope(z, y, width):
    return math.tanh((z - y) / width) / width


OWN_ACTIVATION = fo.Activation("softplus", softplus, squashed)
OWN_LOSS = fo.Loss("log_cosh", log_cosh, log_cosh_slope)
OWN = {"loss": OWN_LOSS(width=2), "activation": OWN_ACTIVATION}


def targets_for(loss, rng, rows, outputs):
    if loss.task == "classes":
        return rng.integers(0, outputs, rows)
    return rng.uniform(0.1, 1 if loss.task == "labels" else 4, (rows, outputs))


def check_against_differences(model, X, y):
    _, grads = model.loss_and_grad(X, y)
    for param, grad in zip(model.params, grads, strict=True):
        for at in np.ndindex(param.shape):
            kept, sides = param[at], []
            for step in (1e-6, -1e-6):
                param[at] = kept + step
                sides.append(model.loss_and_grad(X, y)[0])
            param[at] = kept
            assert grad[at] == pytest.approx((sides[0] - sides[1]) / 2e-6, abs=1e-7)


@pytest.mark.parametrize(
    ("loss", "activation"),
    [(loss, "tanh") for loss in LOSSES.values()]
    + [(LOSSES["squared"], name) for name in ACTIVATIONS],
    ids=str,
)
def test_every_declaration_has_the_right_slope_and_is_stored(rng, tmp_path, loss, activation):
    model = fo.MLP([3, 5, 2], loss, activation, "float64")
    X, y = rng.standard_normal((40, 3)), targets_for(loss, rng, 40, 2)
    check_against_differences(model, X, y)
    model.save(tmp_path / "model")
    for copy in (fo.MLP.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.evaluate(fo.Dataset(X, y)) == model.evaluate(fo.Dataset(X, y))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "loss",
    [*LOSSES.values(), fo.Loss("hinge", lambda z, y: 1.0 if z > y else 0.0, lambda z, y: 0.0)],
    ids=str,
)
def test_every_loss_names_a_target_that_is_not_finite(rng, loss, bad):
    X, y = rng.standard_normal((40, 3)), targets_for(loss, rng, 40, 2).astype(float)
    y[17] = bad
    with pytest.raises(fo.DataError, match="row 17"):
        fo.MLP([3, 2], loss, dtype="float64").loss_and_grad(X, y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("activation", "reference"),
    [
        ("identity", torch.clone),
        ("logistic", torch.sigmoid),
        ("silu", F.silu),
        ("gelu", F.gelu),
        (OWN_ACTIVATION, F.softplus),
    ],
)
def test_activations_match_autograd(activation, reference, dtype):
    made = problem([7, 70, 33, 3], "squared", 801, activation=activation, dtype=dtype)
    check_gradients(*made, activation=reference)


def pinball(z, y, q):
    return torch.maximum(q * (y - z), (q - 1) * (y - z))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("outputs", [1, 19])
@pytest.mark.parametrize(
    ("loss", "reference"),
    [
        (fo.losses.poisson, lambda z, y: F.poisson_nll_loss(z, y, reduction="none")),
        (fo.losses.gamma, lambda z, y: -torch.distributions.Gamma(1, (-z).exp()).log_prob(y)),
        (fo.losses.huber(delta=0.7), lambda z, y: F.huber_loss(z, y, "none", 0.7)),
        (fo.losses.quantile(q=0.9), lambda z, y: pinball(z, y, 0.9)),
        (
            fo.losses.logistic(smoothing=0.2),
            lambda z, y: F.binary_cross_entropy_with_logits(z, 0.8 * y + 0.1, reduction="none"),
        ),
        (
            fo.losses.softmax(smoothing=0.2),
            lambda z, y: F.cross_entropy(z, y, reduction="none", label_smoothing=0.2),
        ),
        (OWN_LOSS(width=2), lambda z, y: ((z - y) / 2).cosh().log()),
    ],
    ids=lambda value: str(value) if isinstance(value, fo.Loss) else "",
)
def test_losses_match_autograd(rng, loss, reference, outputs, dtype):
    outputs += loss.task == "classes"
    model, X, _ = problem([7, 30, outputs], loss, 801, dtype=dtype)
    check_gradients(model, X, targets_for(loss, rng, 801, outputs), rng.random(801), loss=reference)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tails_keep_their_precision(dtype):
    z, eps = np.linspace(-12, 12, 4801).astype(dtype), np.finfo(dtype).eps
    exact = z.astype(float)
    model = fo.MLP([1, 1, 1], "squared", "gelu", dtype)
    model.params = [[[1]], [0], [[1]], [0]]
    expected = exact * special.ndtr(exact)
    # Rounding z² alone costs about z²/2 units in the last place.
    assert (abs(model.predict(z) - expected) <= (6 + 2 * exact**2) * eps * abs(expected)).all()
    model = fo.MLP([1, 1], "poisson", dtype=dtype)
    model.params = [[[4]], [0]]
    assert_allclose(model.predict(z), np.exp(4 * exact), 4 * eps)


@pytest.mark.parametrize(
    ("loss", "statistic"),
    [
        ("poisson", np.mean),
        ("gamma", np.mean),
        (fo.losses.quantile(q=0.9), lambda y: np.quantile(y, 0.9)),
    ],
)
def test_a_fit_predicts_the_statistic_of_its_loss(rng, tmp_path, loss, statistic):
    x = rng.integers(0, 2, 40_000)
    y = rng.gamma(2, 1 + 3 * x)
    model, loader = fo.MLP([1, 1], loss), fo.Loader(fo.Dataset(x, y), 200)
    fo.fit(model, fo.Adam(model.params, fo.schedules.cosine(0.1, 10 * len(loader))), loader, 10)
    model.save(tmp_path / "model")
    loaded = fo.MLP.load(tmp_path / "model")
    assert loaded.loss == loss
    assert_allclose(loaded.predict([0, 1]), [statistic(y[x == 0]), statistic(y[x == 1])], 0.02)
    rmse = math.sqrt(np.mean((loaded.predict(x) - y) ** 2))
    assert loaded.evaluate(loader.dataset)["rmse"] == pytest.approx(rmse)


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1), ("gamma", 0)])
def test_a_target_out_of_range_is_named(loss, bad):
    with pytest.raises(fo.DataError, match=f"row 2.*the {loss} loss needs"):
        fo.MLP([1, 1], loss).loss_and_grad([1, 2, 3], [1, 1, bad])


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match=r"q must be in \[0, 1\]"):
        fo.losses.quantile(90)
    with pytest.raises(ValueError, match=r"delta must be in \(0, inf\)"):
        fo.losses.huber(delta=0)
    with pytest.raises(TypeError, match="no setting width; it has delta"):
        fo.losses.huber(width=1)
    with pytest.raises(TypeError, match="width has none"):
        fo.Loss("mine", log_cosh_slope, log_cosh_slope)
    with pytest.raises(TypeError, match="the loss mine does not compile"):
        fo.MLP([1, 1], fo.Loss("mine", lambda z, y: softplus(z), lambda z, y: squashed(z))).predict(
            [1]
        )


def test_an_activation_that_is_undefined_at_zero_ignores_the_padding():
    inverse = fo.Activation("inverse", lambda z: 1 / z, lambda z: -1 / (z * z))
    model, X, y = problem([3, 5, 3, 1], "squared", activation=inverse, dtype="float64")
    model.params[1] += 9
    model.params[3] += 9
    check_gradients(model, X, y, activation=torch.reciprocal)


def test_a_file_needs_your_own_declarations_again(rng, tmp_path):
    model, X, path = fo.MLP([3, 5, 1], **OWN), rng.standard_normal((9, 3)), tmp_path / "model"
    model.save(path)
    with pytest.raises(ValueError, match="give it again as loss="):
        fo.MLP.load(path)
    for copy in (fo.MLP.load(path, OWN_LOSS, OWN_ACTIVATION), pickle.loads(pickle.dumps(model))):
        assert copy.loss == OWN["loss"]
        assert_array_equal(copy.predict(X), model.predict(X))


def test_a_checkpoint_knows_your_own_declarations(rng, tmp_path):
    data = fo.Dataset(rng.standard_normal((900, 3)), rng.random(900))

    def train(epochs, checkpoint=None, **changed):
        model = fo.MLP([3, 5, 1], **OWN | changed)
        fo.fit(model, fo.Adam(model.params), fo.Loader(data, 50), epochs, checkpoint=checkpoint)
        return model.params[0]

    train(1, tmp_path / "run")
    assert_array_equal(train(3, tmp_path / "run"), train(3))
    namesake = fo.Activation("softplus", lambda z: 2 * z, lambda z: 2.0)
    with pytest.raises(ValueError, match="width=3"):
        train(4, tmp_path / "run", loss=OWN_LOSS(width=3))
    with pytest.raises(ValueError, match="what your activation gives"):
        train(4, tmp_path / "run", activation=namesake)
    with pytest.raises(ValueError, match="softplus, gives other values"):
        fo.MLP.load(tmp_path / "run", OWN_LOSS, namesake)


GAIN = 1.0


def test_a_new_declaration_reads_its_globals_anew(monkeypatch):
    functions = lambda z: GAIN * z, lambda z: GAIN
    for gain in (2.0, 3.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        model = fo.MLP([1, 1, 1], "squared", fo.Activation("gain", *functions))
        model.params = [[[1]], [0], [[1]], [0]]
        assert model.predict([1]) == gain


def test_a_slope_that_does_not_match_is_refused():
    for slope in (lambda z, y: 2 * (y - z), lambda z, y: z - y):
        with pytest.raises(ValueError, match="the slope of the loss mine is"):
            fo.Loss("mine", lambda z, y: (z - y) ** 2, slope)
    with pytest.raises(ValueError, match="the slope of the activation mine is"):
        fo.Activation("mine", lambda z: math.tanh(z), lambda z: 1 - z * z)
    with pytest.raises(TypeError, match="gives None"):
        fo.Activation("mine", lambda z: max(z, 0), lambda z: 1 if z > 0 else None)
    with pytest.raises(TypeError, match=r"must take z, y and then \['a', 'b'\]"):
        fo.Loss("mine", lambda z, y, a=1, b=1: a * z + b, lambda z, y, b, a: a)
    rounding = fo.Activation("round", lambda z: np.rint(z), lambda z: 1, exact=False)
    model = fo.MLP([1, 1, 1], "squared", rounding)
    model.params = [[[1]], [0], [[1]], [0]]
    assert model.loss_and_grad([2.25], [0])[1][0] == 2 * 2 * 2.25


def picky(z, y):
    if y == 7:
        raise ValueError("seven")
    return z * y


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_function_that_raises_gives_no_result():
    with pytest.raises(FloatingPointError):
        fo.MLP([1, 1], fo.Loss("picky", picky, lambda z, y: y)).evaluate(fo.Dataset([1, 1], [1, 7]))


def test_labels_have_no_chances_without_a_link():
    model = fo.MLP([1, 1], fo.Loss("plain", lambda z, y: z * y, lambda z, y: y, task="labels"))
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba([1])


def test_a_spike_of_the_poisson_loss_is_not_divergence():
    X, y = np.float32([1] * 300 + [30]), np.full(301, 1000)
    model = fo.MLP([1, 1], "poisson")
    model.params = [[[0]], [0.01]]
    loader = fo.Loader(fo.Dataset(X, y), 1, shuffle=False)
    assert fo.fit(model, fo.Adam(model.params, 0.003), loader).loss[0] > 1e8
