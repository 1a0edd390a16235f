import json
import os
import re
import signal
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastopt as fo
from fastopt.cli import arguments
from fastopt.support import storage
from fastopt.tables import recipe
from tests.flights import read_flights

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def houses(cli, rng):
    frame = pd.DataFrame({"size": rng.uniform(30, 200, 5000), "area": rng.choice(["n", "s"], 5000)})
    frame["price"] = 4e5 + frame["size"] * np.where(frame.area == "n", 1000, 3000)
    frame.to_csv("houses.csv", index=False)
    return frame


def test_convert_train_predict_in_the_targets_own_units(cli, houses):
    assert "5,000 rows of 3 features; 0 rows lacked" in cli(
        "convert houses.csv data --target price"
    )
    assert "not empty" in cli("convert houses.csv data --target price", 1)
    result = json.loads(cli("train data --out m --hidden 32,16 --epochs 20 --json --plot c.png"))
    assert result["task"] == "regression"
    cli("predict m houses.csv --out p.csv")
    predictions = pd.read_csv("p.csv").prediction
    assert_allclose(predictions, houses.price, 0.04)
    rmse = root_mean_squared_error(houses.price, predictions)
    assert result["validation"]["rmse"] == pytest.approx(rmse, rel=0.3)
    assert sorted(os.listdir()) == ["c.png", "data", "houses.csv", "m", "p.csv"]


def test_labels_come_back_as_they_were_and_stay_text(cli, rng):
    x = rng.standard_normal(300)
    labels = np.where(x > 0.5, "=SUM(A1)", np.where(x < -0.5, "-1", "ok, fine"))
    pd.DataFrame({"x": x, "kind": labels}).to_csv("t.csv", index=False)
    assert "Task: classification into 3 classes" in cli(
        "train t.csv --target kind --validation t.csv"
    )
    pd.DataFrame({"other": 1, "x": [2, None, -2]}).to_csv("new.csv", index=False)
    cli("predict model.safetensors new.csv --out p.csv")
    cli("predict model.safetensors new.csv --out p.parquet")
    table = pd.read_csv("p.csv")
    assert table.prediction.tolist() == ["'=SUM(A1)", "ok, fine", "-1"]
    assert pd.read_parquet("p.parquet").prediction[0] == "=SUM(A1)"
    assert_allclose(table.filter(like="probability_").sum(axis=1), 1, 1e-5)
    assert len(cli("predict model.safetensors new.csv").splitlines()) == 4


def test_a_folder_of_plain_arrays(cli, rng):
    X = rng.standard_normal((4000, 2)) * [1, 1e3] + [0, 1e9]
    fo.Dataset(X, X[:, 1] > 1e9).save("data")
    assert json.loads(cli("train data --epochs 5 --json"))["validation"]["accuracy"] > 0.97
    cli("predict model.safetensors data/X.npy --out p.csv")
    assert (pd.read_csv("p.csv").prediction == (X[:, 1] > 1e9)).mean() > 0.97


@pytest.mark.parametrize(
    ("rule", "schedule"), list(zip(arguments.RULES, arguments.SCHEDULES * 2, strict=False))
)
def test_every_rule_and_schedule_learns(cli, houses, rule, schedule):
    assert set(arguments.RULES) == set(recipe.RULES)
    options = f"--optimizer {rule} --schedule {schedule} --warmup 9 --epochs 8 --json"
    result = json.loads(cli(f"train houses.csv --target price {options}"))
    assert result["validation"]["rmse"] < 0.1 * houses.price.std()


def test_resume_gives_the_same_model(cli, houses, monkeypatch):
    command, add_steps = "train houses.csv --target price --epochs 6 --out", fo.History.add_steps
    cli(f"{command} whole")

    def interrupting(history, losses):
        add_steps(history, losses)
        if history.steps > 300:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(fo.History, "add_steps", interrupting)
        assert "--resume" in cli(f"{command} m", 130)
    assert "unfinished run" in cli(f"{command} m", 1)
    assert_allclose(fo.MLP.load("m.checkpoint").predict(houses), houses.price, 0.2)
    assert "another run" in cli(f"{command} m --resume --lr 0.1", 1)
    assert "Resuming" in cli(f"{command} m --resume")
    finished = os.stat("m").st_ino
    assert "left as it is" in cli(f"{command} m --resume")
    assert os.stat("m").st_ino == finished
    assert_array_equal(fo.MLP.load("m").predict(houses), fo.MLP.load("whole").predict(houses))


def test_compare(cli, houses):
    options = "--optimizers sgd,adam --lrs 0.01,1e9 --batch-sizes 50 --epochs 2 --out c.svg --json"
    rows = json.loads(cli(f"compare houses.csv --target price {options}"))
    assert [row.get("steps") for row in rows] == [180, 180, None, None]
    assert "diverged" in rows[-1]["note"]
    with open("c.svg") as picture:
        assert "sgd, lr 0.01, batch 50" in picture.read()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train houses.csv --target prize", "Its columns: size, area, price"),
        ("train houses.csv", "give --target"),
        ("train nowhere.csv --target price", "no file or folder"),
        ("train houses.csv --target price --out houses.csv", "one of the inputs"),
        ("train houses.csv --target price --out no/m", "no folder"),
        ("train houses.csv --target price --lr 1e9", "diverged at step"),
        ("train houses.csv --target price --lr -1", "lr must be in"),
        ("predict houses.csv houses.csv", "not a readable fastopt model"),
    ],
)
def test_users_errors_are_one_line_and_leave_nothing_behind(cli, houses, command, message):
    error = cli(command, 1)
    assert message in error
    assert len(error.splitlines()) == 1
    assert os.listdir() == ["houses.csv"]


def test_options_are_not_abbreviated(cli, houses, capfd):
    with pytest.raises(SystemExit):
        cli("train houses.csv --target price --weight-dec 2")
    assert "unrecognized arguments: --weight-dec 2" in capfd.readouterr().err


def test_help_loads_nothing_heavy(python):
    program = """
        import sys, fastopt.cli
        print({"numba", "pyarrow", "matplotlib"} & set(sys.modules))
    """
    assert python(program) == "set()"


def held_out_errors(cli, frame, seed):
    """Log loss, or RMSE, of the defaults and of a scikit-learn pipeline."""
    frame = frame.sample(frac=1, random_state=seed)
    train, test = frame[: len(frame) * 3 // 4], frame[len(frame) * 3 // 4 :]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    cli("train train.csv --target target")
    cli("predict model.safetensors test.csv --out p.csv")
    ours, regression = pd.read_csv("p.csv"), frame.target.nunique() > 20
    prepare = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=110, sparse_output=False),
    )
    options = {"random_state": seed, "early_stopping": len(frame) > 10_000}
    peer = make_pipeline(
        prepare, MLPRegressor(max_iter=1000, **options) if regression else MLPClassifier(**options)
    )
    peer.fit(train.drop(columns="target"), train.target)
    if regression:
        return [
            root_mean_squared_error(test.target, p) for p in (ours.prediction, peer.predict(test))
        ]
    probabilities = ours.filter(like="probability_").to_numpy("f"), peer.predict_proba(test)
    return [log_loss(test.target, p) for p in probabilities]


def test_defaults_match_a_pipeline_on_scikit_learns_tables(cli):
    ratios = {}
    for name in ("iris", "wine", "breast_cancer", "diabetes", "digits"):
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        ours, theirs = np.mean([held_out_errors(cli, frame, seed) for seed in range(3)], axis=0)
        ratios[name] = ours / theirs
    # One held-out row in a few dozen can move a table's log loss by a quarter.
    assert max(ratios.values()) < 1.3, ratios
    assert np.mean(list(ratios.values())) < 1, ratios


def test_defaults_beat_a_pipeline_on_the_flights(cli):
    flights = read_flights().dropna(subset="arr_delay")
    known = flights.drop(columns=["arr_delay", "arr_time", "air_time", "dep_time", "dep_delay"])
    ours, theirs = held_out_errors(cli, known.assign(target=(flights.arr_delay > 15) * 1), 0)
    assert ours < theirs


def test_compare_needs_no_data_and_races_betas_and_schedules(cli):
    raced = "--optimizers sgd,momentum --betas 0,0.9 --schedules constant,exponential"
    rows = json.loads(cli(f"compare {raced} --decay-rate 0.1 --lrs 0.1 --epochs 2 --json"))
    losses = {(row["optimizer"], row.get("beta"), row["schedule"]): row["loss"] for row in rows}
    assert len(rows) == len(losses) == 6
    assert losses["momentum", 0, "constant"] == pytest.approx(losses["sgd", None, "constant"], 1e-3)
    assert losses["momentum", 0.9, "constant"] != losses["momentum", 0, "constant"]
    assert losses["sgd", None, "exponential"] > losses["sgd", None, "constant"]
    assert "Network 32-64-32-1 with relu, epochs 2" in cli.errors


def test_compare_advises_and_takes_whole_batches(cli):
    printed = cli("compare --optimizers sgd --lrs 0.1,1e9 --batch-sizes all --epochs 3")
    assert "90,000" in printed
    assert "Its steps may be too long: try --lrs 1e+08,1e+07" in printed
    low, high = re.findall(r"may be too (\w+)", cli("compare --lrs 1e-9,1 --epochs 1"))
    assert (low, high) == ("short", "long")
    assert "have a beta" in cli("compare --optimizers sgd --betas 0.5", 1)
    assert "need a table" in cli("compare --target y", 1)


@pytest.mark.parametrize("command", ["--threads 1 demo --rows 99", "demo --rows 99 --threads 1"])
def test_threads(cli, command):
    assert "on 1 thread" in cli(command)


def test_version(cli, capfd):
    with pytest.raises(SystemExit):
        cli("--version")
    assert capfd.readouterr().out == f"fastopt {version('fastopt')}\n"


def test_python_is_told_of_keywords_and_not_of_flags(cli, houses):
    assert "give --target" in cli("train houses.csv", 1)
    with pytest.raises(ValueError, match=r"give target=$"):
        fo.fit_table("houses.csv")
    package = Path(fo.__file__).parent
    library = [path for path in package.rglob("*.py") if path.parent.name != "cli"]
    naming = {path.name for path in library if re.search(r"[ \"]--[a-z]", path.read_text())}
    assert not naming


def test_being_terminated_saves_as_ctrl_c_does(cli, houses, monkeypatch):
    add_steps = fo.History.add_steps

    def terminated(history, losses):
        add_steps(history, losses)
        if history.steps > 1:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(fo.History, "add_steps", terminated)
    cli("train houses.csv --target price --out m", 130)
    assert storage.read(Path("m.checkpoint"))["optimizer"]["steps"] > 1
