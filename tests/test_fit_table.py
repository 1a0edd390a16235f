"""The default model: it needs no hints, leaks nothing, and its scores are true."""

import pickle
import unicodedata
from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastopt as fo
from fastopt.models.mlp import network_of
from fastopt.sklearn import TableClassifier, TableRegressor
from fastopt.tables import sample
from tests.flights import before_departure

pytestmark = pytest.mark.filterwarnings("ignore:column")


def fast(table, target="y", **options):
    return fo.fit_table(table, target, **{"effort": "fast"} | options)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture
def houses(rng):
    frame = pd.DataFrame({"area": rng.uniform(30, 200, 5000), "x": rng.normal(size=5000)})
    return frame.assign(y=3 * frame.area + 10 * frame.x + rng.normal(0, 5, 5000))


@pytest.mark.parametrize("column", ["area", "y"])
def test_a_few_wild_cells_move_nothing(houses, column):
    dirty = houses.copy()
    dirty.loc[17:45, column] = 99_999_999
    with pytest.warns(match="29 targets, such as 1e") if column == "y" else nullcontext():
        model = fast(dirty)
    assert rmse(model.predict(houses), houses.y) < 8
    assert 0 < model.predict({"area": 1e9, "x": -1e9})[0] <= houses.y.max() + 1


@pytest.mark.filterwarnings("error")
def test_a_rare_group_with_huge_targets_is_kept(rng):
    frame = pd.DataFrame(
        {"kind": rng.choice(list("abcd"), 10_000), "y": rng.normal(100, 10, 10_000)}
    )
    frame.loc[:19, ["kind", "y"]] = "enterprise", 50_000
    assert fast(frame).predict(frame[:1])[0] == pytest.approx(50_000, rel=0.15)


def test_init_takes_a_boolean_target(houses):
    frame = houses.assign(y=houses.y > 350)
    carried = fast(frame, init=fast(frame, epochs=1), epochs=1)
    assert (carried.predict(frame) == frame.y).mean() > 0.95


def test_a_long_tail_is_not_taken_for_wild(rng):
    claims = rng.lognormal(0, 2, 200_000) * (rng.random(200_000) < 0.003)
    model = fast(fo.Dataset(rng.random(200_000), claims), None, task="regression", epochs=1)
    assert network_of(model).recipe["bounds"][1] == claims.max()


def test_a_plain_model_on_a_converted_table_is_not_blinded_either(houses, convert):
    dirty = houses.assign(y=houses.y > 350)
    dirty.loc[17, "area"] = 99_999_999
    data, model = convert(dirty, "y"), fo.MLP([2, 16, 1])
    fo.fit(model, fo.Adam(model.params, 0.01), fo.Loader(data, 50), 5)
    assert model.evaluate(dirty)["accuracy"] > 0.97


def test_a_sentinel_and_the_sign_of_the_targets(rng):
    x = rng.normal(size=8000)
    frame = pd.DataFrame({"x": np.where(rng.random(8000) < 0.3, -200, x)})
    mean = np.where(frame.x == -200, 3, np.exp(x - 2))
    model = fast(frame.assign(y=rng.poisson(mean)), task="regression")
    assert model.predict(frame).min() >= 0
    assert rmse(model.predict(frame), mean) < 0.15


def test_whole_number_ids_and_their_pairs_are_learnt(rng):
    ids, effects = rng.choice(10**12, (2, 300)), rng.normal(size=(300, 4))
    user, shop = rng.integers(0, 300, 40_000), rng.integers(0, 4, 40_000)
    frame = pd.DataFrame({"user": ids[0, user], "shop": shop, "y": effects[user, shop]})
    model = fast(frame[:30_000])
    assert rmse(model.predict(frame[30_000:]), frame.y[30_000:]) < 0.25
    assert model.report["scores"]["new ids"]["column"] == "user"
    assert model.report["scores"]["new ids"]["rmse"] > 0.8


def test_no_held_out_target_reaches_the_features(rng, convert):
    customer = rng.integers(0, 2000, 20_000)
    frame = pd.DataFrame(
        {"customer": customer.astype(str), "y": rng.integers(0, 2, 2000)[customer]}
    )
    assert_array_equal(convert(frame, "y")[:][0], convert(frame.assign(y=1 - frame.y), "y")[:][0])
    scores = fast(frame).report["scores"]
    assert scores["similar rows"]["auc"] > 0.98
    assert scores["new ids"]["auc"] == pytest.approx(0.5, abs=0.15)
    noise = fast(frame.assign(y=rng.integers(0, 2, 20_000))).report["scores"]["similar rows"]
    assert noise["loss"] == pytest.approx(noise["baseline_loss"], abs=0.01)


def test_group_trains_for_new_ids_and_needs_none(rng):
    frame = pd.DataFrame({"who": rng.integers(0, 500, 8000), "x": rng.normal(size=8000)})
    model = fast(frame.assign(y=frame.x + frame.who % 2), group="who")
    assert model.report["serves"] == "new ids"
    assert model.predict({"x": 1.0})[0] == pytest.approx(1.5, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [4, 300])
def test_an_unseen_category_gets_the_populations_rate(rng, seed, count):
    shop = rng.integers(0, count, 12_000)
    frame = pd.DataFrame({"shop": [f"s{n}" for n in shop], "x": rng.random(12_000)})
    frame["y"] = rng.random(12_000) < np.where(shop % 4, 0.15, 0.87)
    chances = fo.fit_table(frame, "y", seed=seed).predict_proba(frame[:500].assign(shop="new"))
    assert chances[:, 1].mean() == pytest.approx(0.33, abs=0.07)


def test_free_text(rng, convert):
    words = np.array([f"wörd{n}" for n in range(3000)])
    chosen = (3000 ** rng.random((12_000, 12))).astype(int)
    frame = pd.DataFrame({"note": [" ".join(row).title() + "!" for row in words[chosen]]})
    frame["y"] = rng.normal(size=3000)[chosen].sum(axis=1) > 0
    model = fast(frame[:10_000])
    assert model.evaluate(frame[10_000:])["auc"] > 0.88
    assert_allclose(
        model.predict_proba({"note": unicodedata.normalize("NFD", frame.note[0].upper())}),
        model.predict_proba(frame)[:1],
        1e-5,
    )
    data, plain = convert(frame, "y"), fo.MLP([32, 1])
    fo.fit(plain, fo.Adam(plain.params, 0.01), fo.Loader(data, 100), 3)
    assert plain.evaluate(frame)["auc"] > 0.65


@pytest.mark.parametrize("time", [None, "time_hour"])
def test_later_flights_are_scored_truly(time):
    known = before_departure()
    model = fast(known[known.month <= 10], time=time)
    november, reported = model.evaluate(known[known.month == 11]), model.report["scores"]
    assert november["loss"] < november["baseline_loss"]
    assert reported["later rows"]["auc"] == pytest.approx(november["auc"], abs=0.05)
    assert time or reported["similar rows"]["auc"] > 0.76


def test_weights_and_losses(rng):
    frame = pd.DataFrame({"x": rng.random(8000), "w": rng.choice([0, 1, 3], 8000)})
    frame["y"] = 5000 * (frame.x + np.choose(frame.w, [99, 0, 0, 1]))
    weighted = fast(frame, weight="w")
    assert weighted.predict({"x": 0.5})[0] == pytest.approx(5000 * 1.25, rel=0.04)
    assert weighted.evaluate(frame)["rmse"] == pytest.approx(5000 * 0.433, rel=0.05)
    frame["y"] = 5000 * rng.exponential(1 + frame.x)
    for loss, expected in (("quantile:0.9", 2.303), ("gamma", 1), ("poisson", 1)):
        model = fast(frame, loss=loss, drop="w")
        assert model.predict({"x": 0.5})[0] == pytest.approx(7500 * expected, rel=0.08)
        assert (found := model.evaluate(frame))["loss"] < found["baseline_loss"]


def test_init_keeps_old_categories_and_learns_new_ones(rng, tmp_path):
    effects = rng.normal(size=400)

    def month(rows, shops):
        shop, x = rng.choice(shops, rows), rng.normal(size=rows)
        return pd.DataFrame({"shop": [f"s{n}" for n in shop], "x": x, "y": effects[shop] + x})

    fast(month(20_000, range(300)), out=tmp_path / "old")
    new = month(4000, range(280, 400))
    carried, fresh = fo.fit_table(new, init=tmp_path / "old"), fast(new)
    for shops, most in ((range(280), 0.3), (range(300, 400), 0.2)):
        assert carried.evaluate(month(3000, shops))["rmse"] < most
    assert fresh.evaluate(month(3000, range(280)))["rmse"] > 0.8


def test_init_with_fewer_classes_keeps_their_labels(rng):
    frame = pd.DataFrame({"x": rng.uniform(0, 3, 4000)})
    frame["y"] = np.array(["a", "b", "c"])[frame.x.astype(int)]
    model = fo.fit_table(frame[frame.y != "a"], init=(old := fast(frame)), epochs=2)
    assert model.predict([{"x": 1.5}, {"x": 2.5}]).tolist() == ["b", "c"]
    with pytest.raises(ValueError, match="class 'd', which init never saw"):
        fo.fit_table(frame.replace("a", "d"), init=old)


def test_a_table_beyond_the_sample_streams_and_leaks_nothing(rng, monkeypatch, convert):
    monkeypatch.setattr(sample, "_SAMPLE_ROWS", 8000)
    who, day = rng.integers(0, 400, 40_000), rng.integers(0, 200, 40_000)
    frame = pd.DataFrame(
        {"who": who.astype(str), "day": day.astype("M8[D]"), "x": rng.normal(size=40_000)}
    )
    frame = frame.assign(
        y=frame.x + rng.normal(size=400)[who] + rng.normal(size=200)[day], w=1 + who % 2
    )
    model = fast(convert(frame, "y", weight="w").split(0.05)[0])
    scores = model.report["scores"]
    assert scores["similar rows"]["rmse"] < 0.5
    assert min(scores["new ids"]["rmse"], scores["later rows"]["rmse"]) > 0.7
    assert rmse(model.predict(frame), frame.y) < 0.5


def test_scores_and_importance_match_scikit_learns(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=["strong", "weak", "noise"])
    frame["y"] = np.where(
        2 * frame.strong + frame.weak + rng.logistic(size=30_000) > 6, "yes", "no"
    )
    model, test = fast(frame[:20_000]), frame[20_000:]
    found, chances, truth = model.evaluate(test), model.predict_proba(test)[:, 1], test.y == "yes"
    measures = {
        "loss": log_loss,
        "auc": roc_auc_score,
        "average_precision": average_precision_score,
    }
    constant = np.full(10_000, (frame.y[:20_000] == "yes").mean())
    for name, measure in measures.items():
        assert found[name] == pytest.approx(measure(truth, chances), 1e-4)
        assert found[f"baseline_{name}"] == pytest.approx(measure(truth, constant), 1e-4)
    rises = model.importance(test)
    assert list(rises) == ["strong", "weak", "noise"]
    shuffled = model.predict_proba(test.assign(weak=rng.permutation(test.weak)))[:, 1]
    assert rises["weak"] == pytest.approx(log_loss(truth, shuffled) - found["loss"], rel=0.3)
    model.save(tmp_path / "model")
    for copy in (fo.MLP.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.evaluate(pl.from_pandas(test)) == found
        assert copy.report["scores"] == model.report["scores"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "great"}, "effort must be one of fast, default, best"),
        ({"time": "when"}, "no column 'when'"),
        ({"loss": "softmax"}, "over 1,000 classes"),
        ({"loss": "huber", "task": "classification", "target": "big"}, "does not suit"),
        ({"weight": "x"}, "the weight 'x' is -"),
        ({"epoch": 3}, "no option 'epoch'"),
        ({"init": fo.MLP([2, 1])}, "init must be a model that fit_table"),
        ({"resume": True}, "needs out="),
    ],
)
def test_what_cannot_be_done_is_named(houses, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fast(houses.assign(big=houses.y > 300), **options)


def test_a_model_that_makes_its_features_takes_no_others(houses, convert):
    model = fast(data := convert(houses, "y"), epochs=1)
    assert_array_equal(model.predict(data), model.predict(houses))
    with pytest.raises(TypeError, match="makes its own features"):
        model.predict(data[:][0])
    with pytest.raises(ValueError, match=r"fit_table\(init=model\)"):
        fo.fit(model, fo.Adam(model.params), fo.Loader(data))


@parametrize_with_checks(
    [kind(effort="fast", hidden=[32], epochs=30) for kind in (TableClassifier, TableRegressor)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "rows are held out and shuffled"
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_estimators_take_frames_and_give_fit_tables_model(rng, frame_of):
    columns = {"target": rng.choice(["p", "q"], 4000).tolist(), "x": rng.random(4000)}
    y = np.where((np.array(columns["target"]) == "p") ^ (columns["x"] > 0.5), "yes", "no")
    fitted, X = TableClassifier(effort="fast"), frame_of(columns)
    assert fitted.fit(X, y).score(X[["x", "target"]], y) > 0.97
    assert_allclose(
        fitted.predict_proba(X), fast(frame_of(columns | {"y": y})).predict_proba(X), atol=1e-6
    )
