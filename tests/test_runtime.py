"""Threads, forks, floating-point modes and the compilation cache."""

import os
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastopt as fo
from fastopt.runtime import limits
from tests.test_fit import make_data, setup


def run_adam(steps=20):
    rng = np.random.default_rng(0)
    params = [rng.standard_normal(size, np.float32) for size in (200_001, 5, 70_000)]
    grads, optimizer = [np.cos(param) for param in params], fo.Adam(params)
    for _ in range(steps):
        optimizer.step(grads)
    return np.concatenate(params)


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_the_thread_count_does_not_change_a_bit(threads):
    expected = run_adam()
    fo.set_num_threads(threads)
    assert_array_equal(run_adam(), expected)


def test_several_threads_step_at_once():
    with ThreadPoolExecutor(4) as pool:
        for result in list(pool.map(run_adam, [300] * 4)):
            assert_array_equal(result, run_adam(300))


@pytest.mark.parametrize("framework", [False, True])
def test_threads_that_share_an_optimizer_lose_no_step(framework):
    param, grad = np.zeros(50_000), np.ones(50_000)
    if framework:
        import torch

        from fastopt.torch import SGD

        (tensor := torch.from_numpy(param)).grad = torch.from_numpy(grad)
        step = SGD([tensor], lr=1).step
    else:
        step = partial(fo.SGD(param, lr=1).step, grad)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: step(), range(2000)))
    assert_array_equal(param, -2000)


def test_threads_take_turns_in_the_average():
    optimizer = fo.SGD(param := np.zeros(1), lr=1, ema=0.5)

    def look_then_step(_):
        with optimizer.averaged():
            time.sleep(0.01)
        optimizer.step(np.ones(1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(look_then_step, range(12)))
    assert param == -12


def test_loading_a_state_from_another_thread_waits_for_the_epoch():
    def schedule(step):
        if step == 0 and not loading.ident:
            loading.start()
            loading.join(0.2)
            assert loading.is_alive()
        return 0.01

    model, optimizer, loader = setup(make_data(), fo.SGD, schedule)
    loading = threading.Thread(target=optimizer.load_state_dict, args=(optimizer.state_dict(),))
    fo.fit(model, optimizer, loader)
    loading.join()
    assert optimizer.steps == 0


def test_a_table_keeps_the_state_that_it_writes_to():
    optimizer = fo.SGD(param := np.zeros(3))
    table, counters = optimizer.worklist([[param]]), weakref.ref(optimizer.groups[0].state.counters)
    optimizer.load_state_dict(optimizer.state_dict())
    assert counters() is not None
    del table
    assert counters() is None


def test_first_uses_from_many_threads_at_once(python):
    program = """
        import pickle
        from concurrent.futures import ThreadPoolExecutor
        from importlib import import_module
        X = np.ones((5, 2))
        uses = [
            lambda: fo.Adam(X.copy()).step(X),
            lambda: fo.MLP([2, 1]).predict(X),
            lambda: fo.ewma(X),
            lambda: pickle.loads(b"cfastopt.train.model\\nMLP\\n."),
            lambda: import_module("fastopt.rules"),
            lambda: import_module("fastopt.optim.named"),
        ]
        print(len(list(ThreadPoolExecutor(6).map(lambda use: use(), uses))))
    """
    assert [python(program) for _ in range(4)] == ["6"] * 4


@pytest.mark.parametrize("delay", [0.05, 0.8])
def test_a_fork_while_another_thread_loads_or_compiles(python, tmp_path, delay):
    program = f"""
        import os, signal, threading, time
        step = lambda: fo.Adam(np.ones(3)).step(np.ones(3))
        threading.Thread(target=step).start()
        time.sleep({delay})
        if os.fork() == 0:
            signal.alarm(60)
            step()
            os._exit(0)
        print(os.wait()[1])
    """
    assert python(program, NUMBA_CACHE_DIR=tmp_path) == "0"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/memory.max": "5000", "a/b/memory.max": "max", "a/cpu.max": "25 10"}, 2),
        ("0::/", {"memory.high": "5000", "cpu.max": "max 100000"}, 64),
        (
            "5:cpu,cpuacct:/x\n4:memory:/docker/1\n",
            {
                "memory/memory.limit_in_bytes": "5000",
                "cpu/cpu.cfs_quota_us": "5",
                "cpu/cpu.cfs_period_us": "10",
            },
            1,
        ),
    ],
)
def test_a_containers_limits(tmp_path, monkeypatch, membership, files, cores):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (limits.allowed_bytes(), limits.allowed_cores()) == (5000, cores)


def test_a_forked_child_steps_and_loads(python):
    program = """
        import os
        p, g = np.zeros(10**6), np.ones(10**6)
        optimizer, loader = fo.SGD(p, lr=1), fo.Loader(fo.Dataset(g))
        optimizer.step(g)
        if os.fork() == 0:
            optimizer.step(g)
            os._exit(0 if (p == -2).all() and sum(x.sum() for x, in loader) == 10**6 else 1)
        print(os.wait()[1])
    """
    assert python(program) == "0"


def test_decaying_state_is_flushed_and_the_callers_mode_is_kept():
    param = np.zeros(50_000, np.float32)
    optimizer = fo.Adam(param)
    optimizer.step(np.ones_like(param))
    for _ in range(2000):
        optimizer.step(np.zeros_like(param))
    # Unflushed, m would stick at a denormal, and some processors then take 100 times as long.
    assert not optimizer.state_dict()["groups"][0]["slots"]["m"][0].any()
    assert np.float32(1e-38) / np.float32(16) > 0


def test_importing_loads_no_framework_and_starts_no_thread(python):
    program = """
        import os, sys
        before = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0
        [getattr(fo, name) for name in fo.__all__]
        after = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0
        print(after - before, {"torch", "jax", "sklearn", "numba.cuda"} & set(sys.modules))
    """
    assert python(program) == "0 set()"


def test_thread_counts_of_torch_and_the_environment_are_respected(python):
    program = """
        import torch
        print(fo.get_num_threads())
        fo.set_num_threads(2)
        fo.SGD(np.zeros(10**6)).step(np.ones(10**6))
        print(torch.get_num_threads())
    """
    assert python(program, OMP_NUM_THREADS=1).split() == ["1", "1"]
    with pytest.raises(ValueError, match=r"in \[1, 256\], got 0"):
        fo.set_num_threads(0)


STEP = "p = np.zeros(1, '{}'); fo.{}(p, lr=1).step(np.ones(1, p.dtype)); print('%.1f' % p[0]);"


def test_kernels_cached_by_different_processes_work_together(python, tmp_path):
    programs = [STEP.format(*case) for case in (("f", "Momentum"), ("d", "SGD"), ("f", "RMSprop"))]
    apart = [python(program, NUMBA_CACHE_DIR=tmp_path) for program in programs]
    together = python("".join(programs), NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
    assert apart == [line for line in together.splitlines() if "[cache]" not in line]
    assert apart == ["-0.1", "-1.0", "-10.0"]
    assert together.count("data loaded") == 3
    assert "saved" not in together


def test_the_cache_notices_a_change_in_a_callee(python, tmp_path, monkeypatch):
    shutil.copytree(
        Path(fo.__file__).parent, tmp_path / "fastopt", ignore=lambda *_: ["__pycache__"]
    )
    monkeypatch.chdir(tmp_path)
    assert python(STEP.format("f", "Momentum")) == "-0.1"
    with open(tmp_path / "fastopt" / "rules" / "signs.py", "a") as unrelated:
        unrelated.write("# an edit")
    assert "data loaded" in python(STEP.format("f", "Momentum"), NUMBA_DEBUG_CACHE=1)
    source = tmp_path / "fastopt" / "smoothing.py"
    source.write_text(source.read_text().replace("weight * sample", "sample"))
    assert python(STEP.format("f", "Momentum")) == "-1.0"


@pytest.mark.parametrize(("ending", "kept"), [("nbi", 0), ("nbi", 30), ("nbc", 0), ("nbc", 999)])
def test_a_damaged_cache_file_is_made_again(python, tmp_path, ending, kept):
    python(STEP.format("f", "SGD"), NUMBA_CACHE_DIR=tmp_path)
    os.truncate(next(tmp_path.rglob(f"*.{ending}")), kept)
    assert python(STEP.format("f", "SGD"), NUMBA_CACHE_DIR=tmp_path) == "-1.0"
    assert "data loaded" in python(
        STEP.format("f", "SGD"), NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1
    )


def test_a_filled_cache_serves_where_nothing_can_be_written(python, cli):
    cli("compile --optimizers adam --dtype float32")
    program = """
        from numba.core import caching, event
        def refuse(self):
            raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
        with event.install_recorder("numba:compile") as compilations:
            X = np.ones((9, 3))
            model = fo.MLP([3, 4, 1], "poisson", "gelu", dropout=0.1)
            optimizer = fo.Adam(model.params, clip_norm=1, ema=0.9)
            data = fo.Dataset(X, X[:, 0])
            fo.fit(model, optimizer, fo.Loader(data), validation=data)
        print(len(compilations.buffer))
    """
    assert python(program) == "0"


def test_with_no_writable_cache_folder(python):
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert python(STEP.format("f", "SGD"), NUMBA_CACHE_DIR="/dev/null/cache", **only) == "-1.0"


def test_fresh_and_cached_code_give_the_same_bits(python, tmp_path):
    program = """
        from tests.test_fit import flat, make_data, setup
        for options in ({}, {"loss": "softmax", "outputs": 11}):
            run = setup(make_data(20_000), batch_size=500, **options)
            print(fo.fit(*run, epochs=3).loss, flat(run[0]).tolist())
    """
    assert python(program, NUMBA_CACHE_DIR=tmp_path) == python(program, NUMBA_CACHE_DIR=tmp_path)


def test_torchs_threads_are_borrowed_left_as_found_and_given_up_after_a_fork(python):
    program = """
        import os, torch
        torch.set_num_threads(2)
        p, g = torch.zeros(10**6), torch.ones(10**6)
        for step in range(2):  # the first child loads the pool only after the fork
            if os.fork() == 0:
                fo.SGD(p, lr=1).step(g)
                os._exit(0 if (p.numpy() == -1 - step).all() else 1)
            print(os.wait()[1])
            fo.SGD(p, lr=1).step(g)
        print(bool((torch.full((10**6,), 1e-38) / 16).min() > 0), p.sum().item())
    """
    assert python(program).split() == ["0", "0", "True", "-2000000.0"]
