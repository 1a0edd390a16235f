import itertools
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastopt as fo
from fastopt.cli import main
from tests.devices import DEVICES, fake_driver

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run tests that need over 16 GB")
    parser.addoption("--device", action="append", choices=DEVICES, help="default: cpu")


def pytest_configure(config):
    if "emulator" in (config.getoption("device") or ()):
        fake_driver()  # before Numba has looked for a real one


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize(
            "device", metafunc.config.getoption("device") or ["cpu"], indirect=True
        )


def pytest_collection_modifyitems(config, items):
    if config.getoption("device"):  # the other tests have nothing to do with it
        items[:] = [item for item in items if "device" in item.fixturenames]
    if not config.getoption("large"):
        items[:] = [item for item in items if not item.get_closest_marker("large")]


@pytest.fixture
def device(request):
    device = DEVICES[request.param]()
    yield device
    if hasattr(device, "close"):
        device.close()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def convert(tmp_path):
    """`fo.convert` into a new folder. Text or bytes are first written to the file `name`."""
    numbers = itertools.count()

    def run(table, target="label", name="table [1].csv", **options):
        if isinstance(table, str | bytes):
            (tmp_path / name).write_bytes(table.encode() if isinstance(table, str) else table)
            table = tmp_path / name
        return fo.convert(table, tmp_path / f"data{next(numbers)}", target, **options)

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in a new folder. Returns what it printed, or its errors if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        result, (out, run.errors) = main(command.split()), capfd.readouterr()
        assert result == status, run.errors
        return run.errors if status else out

    return run


@pytest.fixture(autouse=True)
def two_threads():
    fo.set_num_threads(2)


@pytest.fixture
def python():
    """Runs a program in a new interpreter and returns what it printed."""

    def run(program, status=0, **environment):
        done = subprocess.run(
            [
                sys.executable,
                "-c",
                "import numpy as np, fastopt as fo\n" + textwrap.dedent(program),
            ],
            capture_output=True,
            text=True,
            timeout=300,
            env=os.environ | {name: str(value) for name, value in environment.items()},
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout.strip()

    return run
