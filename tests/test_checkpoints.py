"""A run that is stopped at any moment finishes with the same bits."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastopt as fo
from tests.test_fit import flat, make_data, setup

OPTIONS = {
    "epochs": 4,
    "validation": fo.Dataset(*make_data(90)),
    "standardize": True,
    "patience": 9,
}


def interrupt_at(step):
    pending = [step]

    def schedule(steps):
        if steps in pending:
            pending.clear()
            os.kill(os.getpid(), signal.SIGINT)
        return 0.02 / (1 + steps / 500)

    return schedule


@pytest.mark.parametrize("fresh_objects", [False, True])
@pytest.mark.parametrize("step", [0, 30, 499, 500, 1300, 1999])
def test_ctrl_c_then_the_same_call(tmp_path, step, fresh_objects):
    unbroken = setup(lr=interrupt_at(None), batch_size=1)
    expected = fo.fit(*unbroken, **OPTIONS)
    run = setup(lr=interrupt_at(step), batch_size=1)
    with pytest.raises(KeyboardInterrupt):
        fo.fit(*run, checkpoint=tmp_path / "run", **OPTIONS)
    assert_array_equal(flat(fo.MLP.load(tmp_path / "run")), flat(run[0]))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    run = setup(lr=interrupt_at(None), batch_size=1) if fresh_objects else run
    history = fo.fit(*run, checkpoint=tmp_path / "run", **OPTIONS)
    assert_array_equal(flat(run[0]), flat(unbroken[0]))
    assert (history.loss, history.lr) == (expected.loss, expected.lr)
    assert history.validation == expected.validation
    assert_array_equal(history.trace, expected.trace)


LONG_RUN = """
import sys, fastopt as fo
from tests.test_fit import make_data, setup
fo.set_num_threads(2)
run = setup(make_data(100_000), batch_size=500)
fo.fit(*run, epochs=40, checkpoint=sys.argv[1], checkpoint_seconds=0)
"""


def test_killed_again_and_again(tmp_path):
    path, command = tmp_path / "run", [sys.executable, "-c", LONG_RUN, tmp_path / "run"]
    unbroken = setup(make_data(100_000), batch_size=500)
    fo.fit(*unbroken, epochs=40)
    for writes in (1, 3, 5):
        process, seen = subprocess.Popen(command), {path.exists() and path.stat().st_mtime_ns}
        while len(seen) <= writes and process.poll() is None:
            seen.add(path.exists() and path.stat().st_mtime_ns)
            time.sleep(0.001)
        process.kill()
        process.wait()
    assert not np.array_equal(flat(fo.MLP.load(path)), flat(unbroken[0]))
    subprocess.run(command, check=True)
    assert_array_equal(flat(fo.MLP.load(path)), flat(unbroken[0]))


def test_a_finished_run_is_reloaded_extended_or_followed(tmp_path):
    path, unbroken, first, second = tmp_path / "run", setup(), setup(), setup()
    expected = fo.fit(*unbroken, epochs=5).loss
    fo.fit(*first, epochs=2, checkpoint=path)
    assert fo.fit(*setup(), epochs=2, checkpoint=path).loss == expected[:2]
    assert fo.fit(*second, epochs=3, checkpoint=path).loss == expected[:3]
    assert fo.fit(*second, epochs=2, checkpoint=path).loss == expected[3:]
    assert_array_equal(flat(second[0]), flat(unbroken[0]))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"lr": 0.5}, "lr"),
        ({"lr": fo.schedules.exponential(0.01)}, "lr"),
        ({"eps": 1e-7}, "optimizer settings"),
        ({"clip_norm": 1}, "clip_norm"),
        ({"batch_size": 9}, "batch_size"),
        ({"rule": fo.SGD}, "optimizer"),
        ({"data": (make_data()[0] + 1, make_data()[1])}, "data"),
    ],
)
def test_another_runs_checkpoint_is_refused(tmp_path, change, name):
    fo.fit(*setup(), checkpoint=tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match=f"another run: its {name} is"):
        fo.fit(*setup(**change), checkpoint=tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == before


def begin(path, run, finished, callback=None, **options):
    """A run of three epochs, which unless `finished` is interrupted after the second."""

    def after_epoch(history):
        if callback:
            callback(history)
        if len(history.loss) == 2 and not finished:
            raise KeyboardInterrupt

    with nullcontext() if finished else pytest.raises(KeyboardInterrupt):
        fo.fit(*run, 3, checkpoint=path, checkpoint_seconds=0, callback=after_epoch, **options)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (fo.schedules.cosine(0.01, 99), fo.schedules.cosine(0.02, 99)),
        (fo.schedules.staircase(0.01, epochs=900), fo.schedules.staircase(0.01, epochs=901)),
        (fo.schedules.warmup(lambda _: 0.01, 2), fo.schedules.warmup(lambda _: 0.02, 2)),
        (lambda _: 0.01, lambda step: 0.01 if step != 5 else 0.0100001),
    ],
)
def test_another_schedule_is_refused_and_the_same_is_not(tmp_path, finished, first, second):
    begin(tmp_path / "run", setup(lr=first), finished)
    with pytest.raises(ValueError, match="another run: its lr is"):
        fo.fit(*setup(lr=second), 3, checkpoint=tmp_path / "run")
    resumed = fo.fit(*setup(lr=first), 3, checkpoint=tmp_path / "run")
    assert resumed.loss == fo.fit(*setup(lr=first), 3).loss


def test_a_rate_that_a_callback_set_is_resumed(tmp_path):
    def setting(run, lr):
        return lambda history: setattr(run[1], "lr", lr)

    unbroken, run, again = (setup(lr=lambda step: 0.01) for _ in range(3))
    expected = fo.fit(*unbroken, 3, callback=setting(unbroken, 0.1))
    begin(tmp_path / "run", run, False, setting(run, 0.1))
    assert fo.fit(*again, 3, checkpoint=tmp_path / "run").loss == expected.loss
    with pytest.raises(ValueError, match="its callback, which set a rate"):
        fo.fit(*setup(lr=lambda step: 0.01), 3, checkpoint=tmp_path / "run", callback=lambda _: 0)


@pytest.mark.parametrize("ours", [False, True])
def test_a_schedule_that_a_callback_set_is_resumed_where_it_can_be(tmp_path, ours):
    schedule = fo.schedules.cosine(0.1, 50) if ours else lambda step: 0.1 / (1 + step)
    unbroken, run, fresh = setup(), setup(), setup()
    expected = fo.fit(*unbroken, 3, callback=lambda _: setattr(unbroken[1], "lr", schedule))
    begin(tmp_path / "run", run, False, lambda _: setattr(run[1], "lr", schedule))
    if not ours:
        with pytest.raises(ValueError, match="a function that a callback set"):
            fo.fit(*fresh, 3, checkpoint=tmp_path / "run")
    assert fo.fit(*(fresh if ours else run), 3, checkpoint=tmp_path / "run").loss == expected.loss


def test_ctrl_c_waits_for_a_callback_and_a_rate_then_set_by_hand_is_refused(tmp_path):
    def callback(history):
        signal.raise_signal(signal.SIGINT)
        run[1].lr = 0.1

    with pytest.raises(KeyboardInterrupt):
        fo.fit(*(run := setup()), 3, checkpoint=tmp_path / "run", callback=callback)
    assert run[1].lr == 0.1
    assert_array_equal(flat(fo.MLP.load(tmp_path / "run")), flat(run[0]))
    run[1].lr = 0.5
    with pytest.raises(ValueError, match="its lr is"):
        fo.fit(*run, 3, checkpoint=tmp_path / "run")


@pytest.mark.parametrize("finished", [False, True])
def test_having_more_steps_does_not_make_an_optimizer_the_runs_own(tmp_path, finished):
    begin(tmp_path / "run", setup(), finished)
    fo.fit(*(other := setup(lr=0.02)), 9)
    before = (tmp_path / "run").read_bytes(), flat(other[0]).tobytes()
    with pytest.raises(ValueError, match="another run"):
        fo.fit(*other, 3, checkpoint=tmp_path / "run")
    assert ((tmp_path / "run").read_bytes(), flat(other[0]).tobytes()) == before


def test_a_pickled_run_follows_its_own_finished_checkpoint(tmp_path):
    fo.fit(*(run := setup()), 2, checkpoint=tmp_path / "run")
    loader, optimizer, model = pickle.loads(pickle.dumps(run[::-1]))
    followed = fo.fit(model, optimizer, loader, 2, checkpoint=tmp_path / "run")
    assert followed.loss == fo.fit(*setup(), 4).loss[2:]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("array", range(5))
def test_one_changed_value_in_large_data_is_refused(tmp_path, array, finished):
    arrays = [*make_data(1_100_000), np.ones(1_100_000), *make_data(90)]

    def call():
        return setup(arrays[:3], batch_size=50_000), {"validation": fo.Dataset(*arrays[3:])}

    run, options = call()
    begin(tmp_path / "run", run, finished, **options)
    arrays[array][-7] = 1 - arrays[array][-7]
    run, options = call()
    with pytest.raises(ValueError, match=f"its {'validation ' * (array > 2)}data is"):
        fo.fit(*run, 3, checkpoint=tmp_path / "run", **options)


def test_an_unfinished_run_from_another_start_is_refused(tmp_path):
    begin(path := tmp_path / "run", setup(), False)
    runs = [list(setup()) for _ in range(5)]
    runs[0][0].params[0] += 1
    runs[1][0].standardize(runs[1][2].dataset)
    runs[2][1] = fo.Adam(runs[2][0].params[2:], 0.01)
    runs[3][2] = fo.Loader(runs[3][2].dataset, 64, "blocks")
    list(runs[4][2])
    for run in runs:
        with pytest.raises(ValueError, match="another run"):
            fo.fit(*run, 3, checkpoint=path)
    model = fo.MLP.load(path)
    resumed = fo.fit(model, fo.Adam(model.params, 0.01), setup()[2], 3, checkpoint=path)
    assert resumed.loss == fo.fit(*setup(), 3).loss
    with pytest.raises(ValueError, match="epochs is already 3"):
        fo.fit(*setup(), 2, checkpoint=path)


def test_a_look_at_one_batch_does_not_spoil_resuming(tmp_path):
    unbroken, killed, resumed = runs = [setup() for _ in range(3)]
    for run in runs:
        next(iter(run[2]))
    fo.fit(*unbroken, 3)
    with pytest.raises(ZeroDivisionError):  # only the save at the start has been made
        fo.fit(*killed, 3, checkpoint=tmp_path / "run", callback=lambda _: 1 / 0)
    fo.fit(*resumed, 3, checkpoint=tmp_path / "run")
    assert_array_equal(flat(resumed[0]), flat(unbroken[0]))


def test_a_bad_path_fails_before_training(tmp_path):
    run = setup()
    run[0].save(tmp_path / "model")
    with pytest.raises(FileExistsError, match="not a checkpoint"):
        fo.fit(*run, checkpoint=tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="no folder"):
        fo.fit(*run, checkpoint=tmp_path / "missing" / "run")
    assert run[1].steps == 0


def test_a_finished_checkpoint_neither_passes_for_another_run_nor_is_replaced_by_one(tmp_path):
    fo.fit(*setup(), checkpoint=tmp_path / "run")
    reseeded, further = setup(), setup(rule=fo.SGD)
    reseeded[0].params[0] += 1
    fo.fit(*further, epochs=2)
    for run in (reseeded, further):
        with pytest.raises(ValueError, match="another run"):
            fo.fit(*run, checkpoint=tmp_path / "run")
