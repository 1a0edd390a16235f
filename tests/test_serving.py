"""Dicts, small frames, kept columns and ONNX all give what the table gives."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from fastopt.data._program import Program
from fastopt.models.architecture import ACTIVATIONS

pytestmark = pytest.mark.filterwarnings("ignore:column")


def orders(rows, seed, days=300):
    rng = np.random.default_rng(seed)
    user, shop = rng.integers(0, 200, rows), rng.integers(0, 5 + seed, rows)
    frame = pd.DataFrame(
        {
            "user": 10**11 + 977 * user,
            "shop": pd.Series([f"Shöp {n}" for n in shop]).where(rng.random(rows) > 0.1),
            "when": (1_700_000_000 + rng.integers(0, days * 86400, rows)).astype("M8[s]"),
            "price": np.where(
                rng.random(rows) < 0.1, rng.choice([np.nan, -999], rows), rng.lognormal(size=rows)
            ),
            "member": rng.random(rows) < 0.5,
            "prediction": rng.integers(0, 9, rows),
        }
    )
    amount = np.sin(user * (1 + shop)) + np.cos(user) + frame.member + frame.when.dt.hour / 12
    return frame.assign(
        amount=amount + 3,
        kind=np.array(["a", "b", "c"])[np.digitize(amount, [1, 2])],
        big=amount > 1.5,
    )


TARGETS = ["amount", "kind", "big"]


def trained(target, **options):
    drop = [name for name in TARGETS if name != target]
    return fo.fit_table(orders(9000, 0), target, drop=drop, missing=-999, epochs=3, **options)


@pytest.fixture(scope="module")
def model():
    return trained("kind")


def test_dicts_and_small_frames_equal_the_table(model):
    frame = orders(300, 1, 400)
    expected, records = model.predict_proba(frame), frame.to_dict("records")
    as_json = json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))
    for at in range(0, 300, 7):
        one = frame[at : at + 1]
        for row in (
            records[at],
            as_json[at],
            one,
            pl.from_pandas(one),
            one.to_dict("list"),
            frame.iloc[at],
        ):
            assert_allclose(model.predict_proba(row), expected[at : at + 1], atol=1e-5)
    for count in (0, 20, 300):
        assert_array_equal(model.predict(records[:count]), model.predict(frame)[:count])
    respelt = {name.upper(): value for name, value in records[0].items()} | {
        "USER": str(frame.user[0])
    }
    assert_allclose(model.predict_proba(respelt), expected[:1], atol=1e-5)
    with pytest.raises(ValueError, match="no column 'shop'"):
        model.predict({name: value for name, value in records[0].items() if name != "shop"})
    with pytest.raises(ValueError, match="'cheap' in column 'price'"):
        model.predict(records[0] | {"price": "cheap"})


def test_numbers_out_of_range_are_reported(model):
    with pytest.warns(UserWarning, match="'prediction' is 100% outside the range"):
        model.predict(orders(500, 0).assign(prediction=50))


def run_onnx(model, path, frame):
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session, feed = onnxruntime.InferenceSession(path), {}
    for name in (each.name for each in session.get_inputs()):
        values = frame[name]
        if isinstance(values, np.ndarray):
            feed[name] = values
        elif values.dtype.kind == "M":
            feed[name] = values.astype("M8[s]").astype("i8").to_numpy(float)
        else:
            feed[name] = (
                values.to_numpy(float)
                if values.dtype.kind in "bif"
                else values.fillna("").to_numpy(object)
            )
    return session.run(None, feed)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("amount", {}),
        ("amount", {"loss": "gamma", "time": "when"}),
        ("kind", {}),
        ("big", {"hidden": []}),
    ],
)
def test_onnx_runtime_agrees(tmp_path, target, options):
    model, frame = trained(target, **options), orders(3000, 1, 400)
    prediction, *chances = run_onnx(model, tmp_path / "model.onnx", frame)
    if chances:
        assert_allclose(chances[0], model.predict_proba(frame), atol=1e-5)
        assert (prediction == model.predict(frame)).mean() > 0.999
    else:
        assert_allclose(prediction, model.predict(frame), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_any_model_of_arrays_is_exported(rng, tmp_path, activation, dtype):
    X, ids = rng.normal(5, 3, (200, 3)), rng.integers(0, 9, (200, 2))
    options = {"embeddings": [(9, 2)] * 2, "numeric_embeddings": (5, 2), "members": 2}
    model = fo.MLP([3, 8, 2], "squared", activation, dtype, **options)
    model.standardize(X[:100])
    (found,) = run_onnx(model, tmp_path / "model.onnx", {"X": X, "ids": ids})
    assert_allclose(found, model.predict(X, ids), atol=1e-5)


def test_plain_and_old_models_of_tables_are_exported(tmp_path, convert):
    frame = orders(2000, 0)
    data = convert(frame, "big", text="user", drop=["amount", "kind"])
    plain, folder = fo.MLP([data.sources[0].shape[0], 4, 1]), Path(__file__).parent / "formats/v1"
    plain.encoding, old = data.encoding, fo.MLP.load(folder / "model.safetensors")
    stored = pd.read_csv(folder / "table.csv", parse_dates=["day"], dayfirst=True)
    tables = frame.astype({"user": str}), stored
    for model, table in zip((plain, old), tables, strict=True):
        found = run_onnx(model, tmp_path / "model.onnx", table)[1]
        assert_allclose(found, model.predict_proba(table), atol=1e-5)


def test_free_text_cannot_be_exported(rng, tmp_path):
    notes = [" ".join(row) for row in rng.choice(list("abcdefgh"), (300, 6))]
    model = fo.fit_table(pd.DataFrame({"note": notes, "y": rng.random(300)}), "y", epochs=1)
    with pytest.raises(ValueError, match="'note' is free text"):
        model.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_kept_columns_stay_exact_in_order_and_inert(cli, model):
    model.save("model")
    frame = orders(150_000, 0).assign(id=[f"{n:020}" for n in range(150_000)], note="=1+1")
    frame[:100_000].to_csv("a.csv", index=False)
    frame[100_000:].to_parquet("b.parquet")
    cli("predict model a.csv b.parquet --keep id,note --keep user --out p.csv")
    found = pd.read_csv("p.csv", dtype={"id": str})
    assert found.columns[:4].tolist() == ["id", "note", "user", "prediction"]
    assert found[["id", "user"]].equals(frame[["id", "user"]])
    assert set(found.note) == {"'=1+1"}
    assert_allclose(found.probability_a, model.predict_proba(frame)[:, 0], atol=1e-5)
    assert "no column 'ID2'" in cli("predict model a.csv --keep ID2", 1)
    assert "two columns" in cli("predict model a.csv --keep prediction", 1)


@pytest.mark.parametrize("target", TARGETS)
def test_the_commands(cli, target):
    others = [name for name in TARGETS if name != target]
    orders(4000, 0).drop(columns=others).rename(columns={"member": "$_$"}).to_csv(
        "t.csv", index=False
    )
    said = cli(f"train t.csv --target {target} --effort fast --epochs 3")
    assert all(line in said for line in ("similar rows", "later rows (when)", "new ids (user)"))
    result = json.loads(cli("evaluate model.safetensors t.csv --importance --plot r.png --json"))
    assert result["loss"] < result["baseline_loss"]
    assert set(list(result["importance"])[-2:]) == {"price", "prediction"}
    assert Path("r.png").stat().st_size > 10_000
    cli("export model.safetensors model.onnx")
    assert len(onnx.load("model.onnx").graph.input) == 6


def test_a_damaged_program_is_refused(convert):
    stored = convert(orders(100, 0), "big").encoding["expansion"]
    for at in range(stored["steps"].shape[1]):
        for value in (-1, 2**62):
            steps = stored["steps"].copy()
            steps[-1, at] = value
            if at != 3 or value < 0:  # most steps have no use for a count
                with pytest.raises(ValueError, match="damaged"):
                    Program(stored | {"steps": steps})
