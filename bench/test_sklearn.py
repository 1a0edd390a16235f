"""`fastopt.sklearn.MLPClassifier` with layers (64, 32) and default settings"""

import numpy as np
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize

import fastopt as fo
import fastopt.sklearn
from bench.race import BEST, OURS, Entry, race

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def estimators_of(epochs):
    modules = {OURS: fastopt.sklearn, "scikit-learn": neural_network}
    return {
        k: m.MLPClassifier((64, 32), max_iter=epochs, random_state=0) for k, m in modules.items()
    }


def fitted(folder, rows, dtype, epochs):
    X, y = fo.Dataset.open(folder)[:rows]
    X, y, estimators = X.astype(dtype), y.astype(int), estimators_of(epochs)
    ours, theirs = (log_loss(y, e.fit(X, y).predict_proba(X)) for e in estimators.values())
    assert ours == pytest.approx(theirs, rel=0.03, abs=0.01)
    return X, y, estimators


@pytest.mark.parametrize(
    ("rows", "dtype", "epochs", "target"),
    [
        (500_000, np.float32, 1, 8),
        (100_000, np.float64, 2, 8),
        (2000, np.float64, 20, None),
        (200, np.float64, 100, 2),
    ],
)
def test_fit(benchmark, folder, rows, dtype, epochs, target):
    X, y, estimators = fitted(folder, rows, dtype, epochs)
    entries = {
        name: Entry(lambda e=e: e.fit(X, y), spins_for=0.25) for name, e in estimators.items()
    }
    case = f"`fit`, {len(X):,} rows of {X.dtype}, epochs: {epochs}"
    race(benchmark, case, entries, target and {BEST: target}, rounds=5)


@pytest.mark.parametrize(("rows", "target"), [(500_000, 3), (1000, None), (1, 2)])
def test_predict(benchmark, folder, rows, target):
    X, _, estimators = fitted(folder, max(rows, 5000), np.float32, 1)
    entries = {
        name: Entry(lambda e=e: e.predict(X[:rows]), spins_for=0.25)
        for name, e in estimators.items()
    }
    case = f"`predict`, {len(X[:rows]):,} rows of float32"
    race(benchmark, case, entries, target and {BEST: target}, 3 if rows > 1000 else 100)


def test_partial_fit(benchmark, folder):
    X, y, estimators = fitted(folder, 1000, np.float32, 1)
    entries = {
        name: Entry(lambda e=e: e.partial_fit(X, y), spins_for=0.25)
        for name, e in estimators.items()
    }
    race(benchmark, "`partial_fit`, 1,000 rows of float32", entries, {BEST: 2}, 20)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_fit(benchmark, scale, dtype):
    """Like tf-idf of short texts. Rare columns learn more slowly here, so the losses differ."""
    rng, rows, width = np.random.default_rng(0), scale(20_000), scale(100_000)
    words = rng.permutation(width)[(width ** rng.random(60 * rows)).astype(int) - 1]
    X = normalize(
        sparse.csr_array(
            (np.ones(len(words), dtype), (np.arange(len(words)) // 60, words)), (rows, width)
        )
    )
    scores = X @ rng.standard_normal(width)
    y, estimators = scores > np.median(scores), estimators_of(1)
    ours, theirs = (e.fit(X, y).score(X, y) for e in estimators.values())
    assert ours > theirs - 0.1
    entries = {
        name: Entry(lambda e=e: e.fit(X, y), spins_for=0.25) for name, e in estimators.items()
    }
    case = f"`fit`, CSR of {rows:,} × {width:,} {X.dtype}, epochs: 1"
    race(benchmark, case, entries, {BEST: 20}, rounds=3)
