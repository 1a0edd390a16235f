"""From a CSV file, as whole processes"""

import json
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import fastopt as fo
from bench.process import CLI, peak_megabytes, python
from bench.race import BEST, LIMIT, OURS, Entry, gauge, race

pytestmark = pytest.mark.slow

POLARS = """
    import sys, numpy as np, polars as pl
    table = pl.read_csv(sys.argv[1])
    X, y = table.drop("y").cast(pl.Float32).to_numpy(), table["y"].to_numpy()
"""
SAVE = (
    POLARS
    + """
    np.save(sys.argv[2] + "/X.npy", X)
    np.save(sys.argv[2] + "/y.npy", y)
"""
)
# Keeping the rows would cost more than parsing them, so each block's are dropped.
PARSE = """
    import sys, pyarrow as pa, pyarrow.csv
    with open(sys.argv[1], "rb") as file:
        options = pyarrow.csv.ReadOptions(column_names=file.readline().decode().split(","))
        while block := file.read(1 << 24) + file.readline():
            pyarrow.csv.read_csv(pa.py_buffer(block), options)
"""
LEARN = (
    POLARS
    + """
    import lightgbm
    from sklearn.metrics import log_loss
    held = min(len(X) // 10, 100_000)
    model = lightgbm.LGBMClassifier(verbose=-1).fit(X[held:], y[held:])
    print(log_loss(y[:held], model.predict_proba(X[:held])))
"""
)


@pytest.fixture(scope="module")
def table(folder):
    X, y = fo.Dataset.open(folder)[:]
    columns = {f"x{at}": column for at, column in enumerate(X.T)} | {"y": y.astype("i1")}
    pyarrow.csv.write_csv(pa.table(columns), path := folder.parent / "table.csv")
    yield path, len(y)
    path.unlink()


def test_convert(benchmark, table, tmp_path):
    (path, rows), out = table, tmp_path / "out"

    def clear():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()

    entries = {
        OURS: Entry(lambda: python(CLI, "convert", path, out, "--target", "y"), clear),
        "Polars + `np.save`": Entry(lambda: python(SAVE, path, out), clear),
        LIMIT: lambda: python(PARSE, path),
    }
    race(
        benchmark,
        f"`convert`, {rows:,} × 32 (limit: Arrow's parsing)",
        entries,
        {LIMIT: 0.75},
        rounds=3,
    )
    assert len(fo.Dataset.open(out)) == rows


@pytest.mark.parametrize(
    "effort", [pytest.param("default", marks=pytest.mark.whole_job(3)), "fast"]
)
def test_table_to_model(benchmark, table, tmp_path, effort):
    (path, rows), losses = table, {}
    command = CLI, "train", path, "--target", "y", "--out", tmp_path / "model", "--effort", effort
    entries = {
        OURS: lambda: losses.update(
            ours=json.loads(python(*command, "--json"))["validation"]["loss"]
        ),
        "Polars + LightGBM": lambda: losses.update(theirs=float(python(LEARN, path))),
    }
    race(benchmark, "", entries, {BEST: 3}, rounds=1)
    reached = "held-out loss {ours:.3f}, LightGBM's {theirs:.3f}".format(**losses)
    benchmark.extra_info["case"] = (
        f"From a CSV file of {rows:,} × 32 to a model, {effort} effort ({reached})"
    )


def test_wide_table(benchmark, scale, tmp_path):
    rows, columns, path = 200, 20_000 if not scale.tiny else 50, tmp_path / "wide.csv"
    values = np.random.default_rng(0).integers(0, 100, (rows, columns))
    header = ",".join(["y", *(f"x{at}" for at in range(1, columns))])
    np.savetxt(path, values, "%d", ",", header=header, comments="")
    command = CLI, "convert", path, tmp_path / "out", "--target", "y", "--overwrite"
    entries = {
        OURS: lambda: python(*command),
        "Polars + `np.save`": lambda: python(SAVE, path, tmp_path),
    }
    race(benchmark, f"`convert`, {rows:,} × {columns:,}", entries, rounds=3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("copies", [1, 10])
def test_memory_while_converting(benchmark, table, tmp_path, copies):
    (path, rows), out = table, tmp_path / "out"
    command = CLI, "convert", *[path] * copies, out, "--target", "y"
    gauge(
        benchmark,
        f"Memory, converting {copies * rows:,} rows",
        lambda: peak_megabytes(*command),
        "MB",
        1000,
        1,
    )
    shutil.rmtree(out)
