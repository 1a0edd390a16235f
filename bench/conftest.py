import gc
import os
from importlib import metadata

import pytest
import threadpoolctl

import fastopt as fo
from fastopt.data.synthetic import make_chunks

PACKAGES = "fastopt numba numpy torch jax optax scikit-learn scipy pandas pyarrow torchao"
PACKAGES += " polars catboost lightgbm deepspeed fbgemm-gpu-cpu"


def pytest_addoption(parser):
    parser.addoption("--scale", choices=("full", "quick", "tiny"), default="full")
    parser.addoption("--tables", help="a folder of tables and their tables.json")


def pytest_collection_modifyitems(config, items):
    if config.getoption("scale") == "quick":
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_benchmark_update_machine_info(config, machine_info):
    installed = {d.name.lower(): d.version for d in metadata.distributions()}
    pools = threadpoolctl.threadpool_info()
    machine_info["fastopt"] = {
        "scale": config.getoption("scale"),
        "threads": fo.get_num_threads(),
        "memory": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "blas": sorted({pool["architecture"] for pool in pools if "architecture" in pool}),
        "versions": {name: installed[name] for name in PACKAGES.split() if name in installed},
    }


class Scale:
    def __init__(self, name):
        self.full, self.tiny = name == "full", name == "tiny"

    def __call__(self, count):
        """A number of rows or elements, cut down for a short run."""
        return count if self.full else min(count, 3000 if self.tiny else max(count // 10, 10**6))

    def shapes(self, shapes):
        return [tuple(min(n, 30) for n in shape) for shape in shapes[:20]] if self.tiny else shapes


@pytest.fixture(scope="session")
def scale(request):
    return Scale(request.config.getoption("scale"))


@pytest.fixture(scope="session")
def folder(scale, tmp_path_factory):
    """The demo's 5M × 32 dataset."""
    path = tmp_path_factory.mktemp("bench") / "data"
    fo.Dataset.write(path, make_chunks(scale(5_000_000)))
    return path


@pytest.fixture(autouse=True)
def clean_slate(request, benchmark):
    threads = fo.get_num_threads()
    if marker := request.node.get_closest_marker("whole_job"):
        (benchmark.extra_info["whole_job"],) = marker.args
    yield
    fo.set_num_threads(threads)
    gc.collect()
