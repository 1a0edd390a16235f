"""What users pickled with a released version still loads, and carries on. See test_formats.py."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from fastopt.support.moved import MOVED

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture(params=sorted(FORMATS.iterdir()), ids=lambda folder: folder.name)
def stored(request):
    def load(name):
        return pickle.loads((request.param / "pickles" / f"{name}.pickle").read_bytes())

    load.folder = request.param
    return load


def assert_all_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert_allclose(got, want, 1e-5, 1e-6)


def test_models_and_histories(stored):
    saved = stored("models")
    assert_allclose(saved["model"].predict(saved["X"]), saved["predicted"], 1e-5, 1e-6)
    assert saved["history"].loss == saved["loss"]
    assert saved["history"].trace[0][-1] == 12
    probabilities = saved["table_model"].predict_proba(stored.folder / "table.csv")
    assert_allclose(probabilities, saved["table_probabilities"], 1e-5)


def test_optimizers_and_their_state_dicts(stored):
    saved = stored("optimizers")
    assert saved["clip"].state_dict() == {"max_norm": 2, "skipped": 3, "norm": 1.5}
    for case in saved["cases"]:
        reloaded = copy.deepcopy(case["optimizer"])
        reloaded.step(saved["grads"])
        for param, original in zip(reloaded.params, case["optimizer"].params, strict=True):
            param[...] = original
        reloaded.load_state_dict(case["state"])
        for optimizer in (case["optimizer"], reloaded):
            optimizer.step(saved["grads"])
            assert_all_close(optimizer.params, case["after_a_step"])


def test_loaders_keep_their_order(stored):
    pytest.importorskip("torch")
    for case in stored("loaders")["cases"]:
        old = case["loader"]
        new = fo.Loader(old.dataset, old.batch_size)
        new.load_state_dict(case["state"])
        for loader in (old, new):
            rows = np.concatenate([np.asarray(batch) for _ in "ab" for (batch,) in loader])
            assert_array_equal(rows, case["next_two_loops"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators(stored):
    saved = stored("estimators")
    for case in saved["cases"]:
        estimator, X = case["estimator"], saved["X"]
        assert estimator.score(X, case["predicted"]) == pytest.approx(1)
        estimator.partial_fit(X, case["y"])
        assert_all_close(estimator.coefs_, case["coefs_after_partial_fit"])


def test_torch_optimizers_and_their_state_dicts(stored):
    torch = pytest.importorskip("torch")
    saved = stored("torch")
    for case in saved["cases"]:
        old = case["optimizer"]
        new = type(old)(copy.deepcopy(old.param_groups[0]["params"]))
        new.load_state_dict(case["state"])
        for optimizer in (old, new):
            params = optimizer.param_groups[0]["params"]
            for param, grad in zip(params, saved["grads"], strict=True):
                param.grad = torch.tensor(grad)
            optimizer.step()
            assert_all_close([param.detach().numpy() for param in params], case["after_a_step"])


def test_jax_state(stored):
    adam = pytest.importorskip("fastopt.jax").adam(0.1)
    saved = stored("jax")
    params, _ = adam.step(saved["params"], saved["grads"], saved["state"])
    assert_allclose(params["w"], saved["after_a_step"], 1e-5)


@pytest.mark.parametrize("module", MOVED)
def test_every_moved_name_unpickles_from_its_old_place(module):
    for home, names in MOVED[module].items():
        for name in names.split():
            found = pickle.loads(f"cfastopt.{module}\n{name}\n.".encode())
            assert (found.__module__, found.__name__) == (f"fastopt.{home}", name)
