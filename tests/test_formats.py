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


@pytest.mark.parametrize("noise", [0, 1e-12])
def test_an_unfinished_train_command_is_finished(folder, cli, noise):
    """With noise, the features differ in their last bits, as those of a large table do."""
    shutil.copytree(folder / "unfinished", ".", dirs_exist_ok=True)
    houses = pd.read_csv("houses.csv")
    houses.assign(price=houses.price + noise * 1e6).to_csv("houses.csv", index=False)
    command = "train houses.csv --target price --hidden 4 --epochs 6 --weight-decay 0 --json --out"
    resumed, whole = (json.loads(cli(f"{command} {out}")) for out in ("houses --resume", "whole"))
    expected = json.loads(Path("expected.json").read_text())["train"]
    assert_allclose(fo.MLP.load("houses").predict("houses.csv")[:5], expected, 1e-4)
    assert_allclose(resumed["history"]["loss"], whole["history"]["loss"], 1e-3)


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
def test_columns_are_read_as_the_model_or_checkpoint_read_them(folder, cli):
    shutil.copytree(folder / "unfinished", ".", dirs_exist_ok=True)
    options = "--target late --hidden 4 --epochs 6 --lr 0.05 --weight-decay 0"
    cli(f"train typed.parquet {options} --out typed --resume")
    for name in ("typed.model", "typed"):
        found = fo.MLP.load(name).predict_proba("typed.parquet")[:8, 1]
        assert_allclose(found, json.loads(Path("typed.json").read_text()), 1e-3)
