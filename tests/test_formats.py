"""Files stored by each released version still open. Never regenerate those in formats/."""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import fastopt as fo


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda p: p.name
)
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
