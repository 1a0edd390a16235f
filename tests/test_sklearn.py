import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastopt.sklearn
from fastopt.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).standard_normal((200, 5))
TARGETS = {
    "binary": ("MLPClassifier", np.where(X[:, 0] > X[:, 1] ** 2, "yes", "no")),
    "multiclass": ("MLPClassifier", X[:, :4].argmax(1) * 10),
    "multilabel": ("MLPClassifier", (X[:, :3] > 0).astype(int)),
    "regression": ("MLPRegressor", X[:, 0] * X[:, 1]),
    "multi-output": ("MLPRegressor", X[:, :3] ** 2),
}


def both(name, **settings):
    return [getattr(module, name)(**settings) for module in (fastopt.sklearn, neural_network)]


@parametrize_with_checks(
    [
        MLPClassifier(max_iter=100),
        MLPRegressor(max_iter=100),
        MLPClassifier((5,), solver="lbfgs", max_iter=50),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_arguments_and_defaults_are_scikit_learns(name):
    ours, theirs = both(name)
    assert ours.get_params() == theirs.get_params()


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 1e-3, "alpha": 0.5},
        {"activation": "tanh", "early_stopping": True, "n_iter_no_change": 2},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.1, "alpha": 0.5},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 10, "n_iter_no_change": 1},
        {"solver": "sgd", "nesterovs_momentum": False, "hidden_layer_sizes": ()},
        {"activation": "logistic"},
        {"activation": "identity", "solver": "sgd"},
    ],
    ids=str,
)
def test_unshuffled_training_gives_scikit_learns_weights(task, settings):
    if sklearn.__version__.startswith("1.7") and task == "binary" and "early_stopping" in settings:
        pytest.skip("scikit-learn 1.7 itself fails to stop early with labels of text")
    name, y = TARGETS[task]
    shared = {"hidden_layer_sizes": (9, 7), "batch_size": 20, "max_iter": 30, "shuffle": False}
    ours, theirs = (e.fit(X, y) for e in both(name, **shared | settings, random_state=3))
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    for a, b in zip(
        [*ours.coefs_, *ours.intercepts_], theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        assert_allclose(a, b, atol=1e-9)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, 0.01)
    if name == "MLPClassifier":
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_partial_fit_matches_across_a_pickle():
    y, results = TARGETS["multiclass"][1], []
    for estimator in both("MLPClassifier", shuffle=False, random_state=0, alpha=1):
        for rows in (slice(0, 1), slice(1, 50), slice(50, 200)):
            estimator.partial_fit(X[rows], y[rows], classes=[0, 10, 20, 30])
            estimator = pickle.loads(pickle.dumps(estimator))
        results.append(estimator.predict_proba(X))
        with pytest.raises(ValueError, match="classes not in"):
            estimator.partial_fit(X[:1], [7])
    assert_allclose(*results, atol=1e-10)


def test_grid_search_over_a_pipeline_with_a_data_frame():
    iris = datasets.load_iris(as_frame=True)
    names = pd.Series(iris.target_names[iris.target])
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), MLPClassifier(random_state=0)
    )
    search = GridSearchCV(pipeline, {"mlpclassifier__alpha": [1e-4, 100]}, n_jobs=2, cv=3)
    assert search.fit(iris.data, names).best_score_ > 0.93
    assert list(search.best_estimator_[-1].feature_names_in_) == list(iris.data)
    assert set(search.predict(iris.data)) == set(names)


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("MLPClassifier", datasets.load_digits),
        ("MLPClassifier", datasets.load_breast_cancer),
        ("MLPRegressor", datasets.load_diabetes),
    ],
)
def test_held_out_quality_is_no_worse(name, load):
    X, y = load(return_X_y=True)
    y = scale(y) if name == "MLPRegressor" else y
    estimators = both(name, max_iter=60, random_state=0)
    ours, theirs = (cross_val_score(e, scale(X), y, cv=3).mean() for e in estimators)
    assert ours > theirs - 0.01


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_poisson_gives_scikit_learns_predictions(rng, solver, outputs):
    y = rng.poisson(np.exp(X[:, :outputs])).squeeze()
    settings = {"loss": "poisson", "solver": solver, "shuffle": False, "max_iter": 12}
    ours, theirs = (e.fit(X, y) for e in both("MLPRegressor", **settings, random_state=0))
    assert_allclose(ours.predict(X), theirs.predict(X), 1e-7)
    assert_allclose(ours.loss_, theirs.loss_, 1e-4)
    assert ours.out_activation_ == theirs.out_activation_
    with pytest.raises(ValueError, match="0 or more"):
        ours.fit(X, y - 1)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
@pytest.mark.parametrize("weighted", [False, True])
def test_lbfgs_takes_scikit_learns_steps(rng, task, weighted):
    (name, y), weights = TARGETS[task], rng.random(len(X)) if weighted else None
    settings = {"solver": "lbfgs", "activation": "tanh", "alpha": 0.3, "max_iter": 15}
    estimators = both(name, hidden_layer_sizes=(9, 7), **settings, random_state=1)
    ours, theirs = (e.fit(X, y, weights) for e in estimators)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.loss_, theirs.loss_, 1e-7)
    for a, b in zip(ours.coefs_, theirs.coefs_, strict=True):
        assert_allclose(a, b, atol=1e-7)
    assert not hasattr(ours, "partial_fit")


def test_lbfgs_finds_the_ridge_solution_for_several_outputs():
    y = TARGETS["multi-output"][1]
    ours = MLPRegressor((), solver="lbfgs", alpha=30, tol=1e-9, random_state=0).fit(X, y)
    assert_allclose(ours.coefs_[0].T, Ridge(alpha=30).fit(X, y).coef_, atol=1e-4)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
@pytest.mark.parametrize(
    "options", [{"solver": "lbfgs"}, {"solver": "sgd", "momentum": 0, "alpha": 0, "shuffle": False}]
)
def test_sparse_input_gives_scikit_learns_weights(rng, form, options):
    X = form(rng.poisson(0.1, (400, 30)).astype(float))
    y = X @ rng.standard_normal(30)
    ours, theirs = (
        kind(hidden_layer_sizes=(9,), max_iter=8, random_state=0, **options).fit(X, y)
        for kind in (MLPRegressor, neural_network.MLPRegressor)
    )
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-8)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)


def put_back(estimator):
    kept = estimator.coefs_
    estimator.coefs_ = [np.zeros_like(weights) for weights in kept]
    estimator.predict(X)
    estimator.coefs_ = kept
    return estimator


def without_a_fit(estimator):
    other = type(estimator)(**estimator.get_params())
    other.coefs_, other.intercepts_ = estimator.coefs_, estimator.intercepts_
    other.n_layers_, other.n_outputs_, other.out_activation_ = 3, 1, "identity"
    return other


def assign_then_edit(estimator):
    estimator.coefs_[0] = mine = np.ones((5, 4))
    estimator.predict(X)
    mine[0] = -1
    return pickle.loads(pickle.dumps(estimator))


def edit_in_place(estimator):
    estimator = pickle.loads(pickle.dumps(estimator))
    estimator.intercepts_[1][...] += 3
    return estimator


def edit_a_list_held_during_training(estimator):
    held = estimator.coefs_
    estimator.partial_fit(X, X[:, 0])
    held[0] = held[0] * 0
    return estimator


def prune_a_unit(estimator):
    estimator.coefs_ = [estimator.coefs_[0][:, 1:], estimator.coefs_[1][1:]]
    estimator.intercepts_[0] = estimator.intercepts_[0][1:]
    return estimator


def change_the_activation(estimator):
    return estimator.set_params(activation="tanh")


def assign_then_train(estimator):
    estimator.coefs_ = [weights / 2 for weights in estimator.coefs_]
    return estimator.set_params(warm_start=True).fit(X, X[:, 0])


@pytest.mark.parametrize(
    "change",
    [
        put_back,
        without_a_fit,
        assign_then_edit,
        edit_in_place,
        edit_a_list_held_during_training,
        prune_a_unit,
        change_the_activation,
        assign_then_train,
    ],
)
def test_weights_changed_by_hand_act_as_in_scikit_learn(change):
    options = {"hidden_layer_sizes": (4,), "max_iter": 3, "shuffle": False, "random_state": 0}
    ours, theirs = (
        change(kind(**options).fit(X, X[:, 0])).predict(X)
        for kind in (MLPRegressor, neural_network.MLPRegressor)
    )
    assert_allclose(ours, theirs, 1e-6)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_signatures_are_scikit_learns(kind):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values()]
        for each in (kind, getattr(neural_network, kind.__name__))
    )
    assert ours == theirs
    assert (
        kind((7,), "tanh").get_params()
        == kind(hidden_layer_sizes=(7,), activation="tanh").get_params()
    )


def test_a_strong_penalty_on_rare_sparse_columns_does_not_stop_training(rng):
    X = sparse.random_array((1000, 5000), density=0.002, rng=rng, format="csr")
    X = sparse.hstack([X, sparse.csr_array((1000, 9))], format="csr")
    y = X @ rng.standard_normal(5009) > 0
    fitted = MLPClassifier((8,), alpha=1.0, max_iter=60, random_state=0).fit(X, y)
    assert np.all(np.diff(fitted.loss_curve_) < 0.002)
    assert not fitted.coefs_[0][-9:].any()


def test_repeated_calls_are_checked_as_the_first_was(rng):
    frame = pd.DataFrame(rng.standard_normal((50, 3)), columns=["a", "b", "c"])
    y = (frame.a > 0).to_numpy()
    estimator = fastopt.sklearn.MLPClassifier(4).partial_fit(frame, y, classes=[False, True])
    with pytest.warns(UserWarning, match="feature names"):
        assert_array_equal(
            estimator.predict_proba(frame.to_numpy()), estimator.predict_proba(frame)
        )
    for bad, message in (
        (frame[["b", "a", "c"]], "same order"),
        (frame.assign(c=np.nan), "NaN"),
        (frame.assign(c="text"), "convert string"),
        (frame[:0], "0 sample"),
    ):
        with pytest.raises(ValueError, match=message):
            estimator.predict(bad)
        with pytest.raises(ValueError, match=message):
            estimator.partial_fit(bad, y[: len(bad)])
    estimator.alpha = -1
    with pytest.raises(ValueError, match="'alpha' parameter"):
        estimator.partial_fit(frame, y)
