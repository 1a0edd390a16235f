"""Start-up, compilation and memory"""

import os
import signal
import sys
import tempfile
import threading
import time

import pytest

import fastopt as fo
from bench.process import CLI, peak_megabytes, seconds
from bench.race import gauge
from fastopt.data.synthetic import make_chunks

STEP = "import numpy as np, fastopt as fo; p = np.ones(9, 'f'); fo.Adam(p).step(p)"
FIT = """
    import sys, fastopt as fo
    train, held_out = fo.Dataset.open(sys.argv[1]).split(0.1)
    model = fo.MLP([32, 64, 32, 1])
    fo.fit(model, fo.Adam(model.params), fo.Loader(train), validation=held_out)
"""


@pytest.mark.parametrize(
    ("what", "cold", "most"),
    [
        ("step", False, 1),
        ("step", True, 5),
        ("`fit`", False, None),
        pytest.param("`fit`", True, 10, marks=pytest.mark.slow),
    ],
)
def test_start_up(benchmark, tmp_path, what, cold, most):
    program = STEP if what == "step" else FIT
    fo.Dataset.write(tmp_path / "data", make_chunks(100))

    def measure():
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=tmp_path)} if cold else {}
        return seconds(program, tmp_path / "data", **cache)

    if not cold:
        measure()
    gauge(
        benchmark,
        f"Process start to first {what}, {'compiling' if cold else 'cached'}",
        measure,
        "s",
        most,
    )


def test_help(benchmark):
    gauge(benchmark, "`fastopt --help`", lambda: seconds(CLI, "--help"), "s", 0.3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("copies", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_memory_while_training(benchmark, folder, copies):
    data = fo.Dataset.open(folder)
    with tempfile.TemporaryDirectory(dir=folder.parent) as larger:
        rows = len(
            fo.Dataset.write(larger, (chunk for _ in range(copies) for chunk in data.chunks()))
        )
        case = f"Memory beyond the mapped file, training on {rows:,} rows"
        gauge(benchmark, case, lambda: peak_megabytes(FIT, larger), "MB", 300, rounds=1)


def test_ctrl_c(benchmark, folder):
    data, model = fo.Dataset.open(folder), fo.MLP([32, 256, 256, 1])
    optimizer, sent = fo.Adam(model.params), []
    fo.fit(model, optimizer, fo.Loader(data.split(10)[1]))

    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    def measure():
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, interrupt).start()
            fo.fit(model, optimizer, fo.Loader(data, len(data)), 10**6)
        return time.perf_counter() - sent[-1]

    gauge(benchmark, "Ctrl-C to return, full-batch descent on 32-256-256-1", measure, "s", 0.2, 5)
