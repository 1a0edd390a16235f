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

PANDAS = """
    import sys, numpy as np, pandas as pd
    table = pd.read_csv(sys.argv[1])
    y = table.pop("y").to_numpy()
    X = table.to_numpy(np.float32)
"""
SAVE = (
    PANDAS
    + """
    np.save(sys.argv[2] + "/X.npy", X)
    np.save(sys.argv[2] + "/y.npy", y)
"""
)
PARSE = """
    import sys, pyarrow.csv
    pyarrow.csv.read_csv(sys.argv[1])
"""
# Epochs go on until the loss that fastopt's defaults reached, give or take 1%.
LEARN = (
    PANDAS
    + """
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler
    X, held = StandardScaler(copy=False).fit_transform(X), len(X) // 10
    model = MLPClassifier((128, 64), batch_size=min(1024, held), random_state=0)
    for epoch in range(1, 31):
        model.partial_fit(X[:-held], y[:-held], classes=[0, 1])
        if log_loss(y[-held:], model.predict_proba(X[-held:])) < 1.01 * float(sys.argv[2]):
            break
    print(epoch)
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
        "pandas + `np.save`": Entry(lambda: python(SAVE, path, out), clear),
        LIMIT: lambda: python(PARSE, path),
    }
    race(
        benchmark,
        f"`convert`, {rows:,} × 32 (limit: Arrow's parsing)",
        entries,
        {BEST: 2},
        rounds=3,
    )
    assert len(fo.Dataset.open(out)) == rows


def test_table_to_model(benchmark, table, tmp_path):
    (path, rows), epochs = table, []
    command = CLI, "train", path, "--target", "y", "--out", tmp_path / "model", "--json"
    loss = json.loads(python(*command))["validation"]["loss"]
    entries = {
        OURS: lambda: python(*command),
        "pandas + scikit-learn": lambda: epochs.append(python(LEARN, path, loss)),
    }
    race(benchmark, "", entries, {BEST: 4}, rounds=3)
    benchmark.extra_info["case"] = (
        f"`train`, {rows:,} × 32, to equal loss (scikit-learn's epochs: {int(epochs[0])})"
    )


def test_wide_table(benchmark, scale, tmp_path):
    rows, columns, path = 200, 20_000 if not scale.tiny else 50, tmp_path / "wide.csv"
    values = np.random.default_rng(0).integers(0, 100, (rows, columns))
    header = ",".join(["y", *(f"x{at}" for at in range(1, columns))])
    np.savetxt(path, values, "%d", ",", header=header, comments="")
    command = CLI, "convert", path, tmp_path / "out", "--target", "y", "--overwrite"
    entries = {
        OURS: lambda: python(*command),
        "pandas + `np.save`": lambda: python(SAVE, path, tmp_path),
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
