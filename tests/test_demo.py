import re

import fastopt as fo
from fastopt.cli import main


def test_the_demo_comes_near_the_best_loss(tmp_path, capsys):
    assert main(["demo", "--rows", "1000000", "--dir", str(tmp_path / "data")]) == 0
    loss, best = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out.splitlines()[-1]))
    assert best < loss < 1.06 * best
    assert len(fo.Dataset.open(tmp_path / "data")) == 1_000_000


def test_the_demo_replaces_only_its_own_data(tmp_path, capsys):
    for rows in ("100", "200"):
        assert main(["demo", "--rows", rows, "--dir", str(tmp_path / "demo")]) == 0
    fo.Dataset([1, 2, 3]).save(tmp_path / "mine")
    assert main(["demo", "--rows", "100", "--dir", str(tmp_path / "mine")]) == 1
    assert "not empty" in capsys.readouterr().err
    assert len(fo.Dataset.open(tmp_path / "mine")) == 3
