"""Files stored by each released version still open. Never regenerate those in formats/."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastopt as fo


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda p: p.name)
def folder(request):
    return request.param


def test_an_unfinished_fit_is_finished(folder, tmp_path):
    expected = json.loads((folder / "unfinished" / "expected.json").read_text())["fit"]
    path, data = (
        shutil.copy(folder / "unfinished" / "fit.checkpoint", tmp_path),
        fo.Dataset.open(folder / "dataset"),
    )

    def fit(data):
        (train, held_out), model = data.split(0.2), fo.MLP([41, 4, 1])
        run = model, fo.Adam(model.params, fo.schedules.cosine(0.05, 16)), fo.Loader(train, 16)
        return model, fo.fit(*run, 4, validation=held_out, patience=3, checkpoint=path)

    with pytest.raises(ValueError, match="its data is"):
        fit(fo.Dataset(data[:][0], 1 - data[:][1]))
    for _ in range(2):  # the second call finds the file that the first has rewritten
        model, history = fit(data)
        assert_allclose(history.loss, expected["loss"], 1e-4)
        assert_allclose(model.predict_proba(data)[::16, 1], expected["probabilities"], 1e-3)


def test_an_unfinished_train_command_is_a_model_and_is_left_alone(folder, cli):
    shutil.copytree(folder / "unfinished", ".", dirs_exist_ok=True)
    before, houses = Path("houses.checkpoint").read_bytes(), pd.read_csv("houses.csv")
    assert "earlier fastopt" in cli("train houses.csv --target price --out houses --resume", 1)
    assert Path("houses.checkpoint").read_bytes() == before
    cli("predict houses.checkpoint houses.csv --out p.csv")
    assert len(pd.read_csv("p.csv").dropna()) == len(houses)


def test_the_default_recipe_trains_on_a_folder(folder):
    model = fo.fit_table(folder / "dataset", effort="fast")
    by_rows = model.predict_proba(fo.Dataset.open(folder / "dataset"))
    assert ((by_rows[:, 1] < 0.5) == ([False] * 40 + [True] * 40)).mean() > 0.7
    assert model.predict_proba(folder / "table.csv").shape == by_rows.shape
    assert set(model.importance(folder / "table.csv")) == {
        c["name"] for c in model.encoding["columns"]
    }


def test_a_dataset_a_model_and_a_checkpoint(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    data, model = fo.Dataset.open(folder / "dataset"), fo.MLP.load(folder / "model.safetensors")
    for rows in (data, folder / "table.csv"):
        assert model.predict_proba(rows).shape == (80, 2)
    assert_allclose(model.predict_proba(data)[::16, 1], expected["after 2 epochs"], 1e-4)
    assert (model.predict(folder / "table.csv") == ["low"] * 40 + ["high"] * 40).mean() > 0.7

    checkpoint = shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    optimizer = fo.Adam(model.params, 0.05, ema=0.9, clip_norm=1.0)
    fo.fit(model, optimizer, fo.Loader(data, 16), 3, standardize=True, checkpoint=checkpoint)
    assert_allclose(model.predict_proba(data)[::16, 1], expected["after 3 epochs"], 1e-3)


@pytest.mark.filterwarnings("ignore:column")
def test_columns_are_read_as_the_model_read_them(folder):
    found = fo.MLP.load(folder / "unfinished/typed.model").predict_proba(
        folder / "unfinished/typed.parquet"
    )
    assert_allclose(found[:8, 1], json.loads((folder / "unfinished/typed.json").read_text()), 1e-3)
