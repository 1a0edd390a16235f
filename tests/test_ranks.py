"""`fit` on several processes. A function that takes `rank` runs in each of them."""

import copy
import json
import os
import re
import signal
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import fastopt as fo
from fastopt.data.synthetic import make_chunks
from fastopt.support.storage import digest
from tests.ranks import Ranks, torchrun

ROWS = 2401  # with 2 or 3 ranks, only the first has a row for the last batch
KINDS = "dense", "embeddings", "sparse"


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request):
    with Ranks(request.param) as started:
        yield started


def same(results):
    assert all(each == results[0] for each in results)
    return results[0]


def problem(kind="dense", rows=ROWS, dtype="float64", **options):
    rng = np.random.default_rng(0)
    X, ids = rng.standard_normal((rows + 500, 6)), rng.integers(0, (5, 900), (rows + 500, 2))
    X *= rng.random(X.shape) < 0.6
    y, weights = X[:, 0] + (ids[:, 0] > 2) * (kind == "embeddings") > 0.3, rng.random(len(X))
    options |= {"embeddings": [(5, 3), (1000, 4)]} if kind == "embeddings" else {}
    X = scipy.sparse.csr_array(X) if kind == "sparse" else X
    data = fo.Dataset(X, y, weights, ids=ids if kind == "embeddings" else None)
    return fo.MLP([6, 16, 1], dtype=dtype, **options), *data.split(500)


def outcome(model, history):
    return digest([list(model.params), vars(history)])


def exact(rank, size, kind):
    runs = []
    for batch, place in ((100, {"rank": rank, "world_size": size}), (100 * size, {})):
        model, train, held_out = problem(kind, dropout=0.1, members=2)
        rate = fo.schedules.cosine(0.01, 60)
        optimizer = fo.AdamW(model.params, rate, clip_norm=0.3, ema=0.9)
        options = {"standardize": kind != "sparse", "class_weight": "balanced", "sync_every": 1}
        loader = fo.Loader(train, batch, **place)
        runs.append((model, fo.fit(model, optimizer, loader, 3, validation=held_out, **options)))
    (ours, history), (one, expected) = runs
    for pair in zip(ours.params, one.params, strict=True):
        assert_allclose(*pair, atol=1e-10)
    assert_allclose(history.loss + history.lr, expected.loss + expected.lr)
    assert_allclose(history.trace, expected.trace)
    for name, values in expected.validation.items():
        assert_allclose(history.validation[name], values)
    return outcome(ours, history)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sync_at_every_step_is_one_process_with_the_joint_batch(ranks, kind):
    same(ranks.run(exact, kind))


def local(rank, size, kind, rule, settings, sync_every, epochs):
    model, train, held_out = problem(kind, 30_001, "float32")
    optimizer = getattr(fo, rule)(model.params, 0.01, **settings)
    loader = fo.Loader(train, 300, rank=rank, world_size=size)
    for count in epochs:
        history = fo.fit(
            model, optimizer, loader, count, validation=held_out, sync_every=sync_every
        )
    assert history.validation["auc"][-1] > 0.98
    assert optimizer.steps == sum(epochs) * len(loader)
    if optimizer.averages:
        with optimizer.averaged():
            assert model.evaluate(held_out)["loss"] == pytest.approx(history.val_loss[-1])
    return digest([list(model.params), optimizer.state_dict()["groups"]]), outcome(model, history)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rule", "settings", "sync_every"),
    [
        ("Adam", {}, None),
        ("Adam", {"ema": 0.9, "state_dtype": "int8"}, 4),
        ("ScheduleFreeAdamW", {}, None),
        ("NAdam", {"ema": 0.9}, 7),
    ],
)
def test_local_steps_learn_agree_and_repeat(ranks, kind, rule, settings, sync_every):
    at_once = same(ranks.run(local, kind, rule, settings, sync_every, [2]))
    assert same(ranks.run(local, kind, rule, settings, sync_every, [1, 1]))[0] == at_once[0]


def averages_once(rank, size):
    model, train, _ = problem()
    twins = [copy.deepcopy(model) for _ in range(size)]
    for other, twin in enumerate(twins):
        optimizer = fo.SGD(twin.params, 0.1)
        unit = train[:][2].mean()
        for X, y, weights in fo.Loader(train, 100, drop_last=True, rank=other, world_size=size):
            grads = twin.loss_and_grad(X, y, weights)[1]
            optimizer.step([grad * weights.mean() / unit for grad in grads])
    loader = fo.Loader(train, 100, drop_last=True, rank=rank, world_size=size)
    fo.fit(model, fo.SGD(model.params, 0.1), loader, sync_every=1000)
    for ours, *theirs in zip(model.params, *(twin.params for twin in twins), strict=True):
        assert_allclose(ours, np.mean(theirs, axis=0), atol=1e-12)


def test_one_exchange_gives_the_mean_of_the_ranks_own_models(ranks):
    ranks.run(averages_once)


def sees_every_row(rank, size, rows, shuffle, sync_every):
    model, train, _ = problem("embeddings", rows)
    loader = fo.Loader(train, 100, shuffle, rank=rank, world_size=size, buffer_bytes=20_000)
    held_out = train.split(1)[1] if rows > 1 else train
    optimizer = fo.SGD(model.params, 0)
    history = fo.fit(model, optimizer, loader, validation=held_out, sync_every=sync_every)
    expected = [model.evaluate(each)["loss"] for each in (train, held_out)]
    assert_allclose(history.loss + history.val_loss, expected)


@pytest.mark.parametrize("sync_every", [None, 1])
@pytest.mark.parametrize("shuffle", [False, "rows", "blocks"])
@pytest.mark.parametrize("rows", [1, 4, ROWS])
def test_each_row_counts_once(ranks, rows, shuffle, sync_every):
    ranks.run(sees_every_row, rows, shuffle, sync_every)


def rows_read(rank, size, folder):
    from fastopt.data.paging import Pager

    data, read = fo.Dataset.open(folder), []
    train, held_out = data.split(0.1, shuffle=False)
    loader = fo.Loader(train, 500, "blocks", rank=rank, world_size=size, buffer_bytes=1 << 19)
    model = fo.MLP([32, 1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pager, "read_ahead", lambda _, starts, stops: read.extend(stops - starts))
        fo.fit(model, fo.SGD(model.params), loader, validation=held_out)
    return int(sum(read)) / len(train)


def test_a_rank_reads_only_its_share_of_a_file_in_blocks(ranks, tmp_path):
    fo.Dataset.write(tmp_path, make_chunks(200_000))
    shares = ranks.run(rows_read, tmp_path)
    assert_allclose(shares, 1 / len(shares), atol=0.07)


def bytes_sent(rank, size, sync_every):
    import torch.distributed as dist

    sent = []

    def counted(original, at):
        return lambda *args, **kwargs: (sent.append(args[at].nbytes), original(*args, **kwargs))[1]

    model = fo.MLP([0, 4, 1], embeddings=[(2_000_000, 4)])
    data = fo.Dataset(None, np.arange(1000) % 2, ids=np.arange(1000)[:, None] * 7)
    loader, before = fo.Loader(data, 50, rank=rank, world_size=size), model.params[0].copy()
    with pytest.MonkeyPatch.context() as patch:
        for name, at in (("all_reduce", 0), ("broadcast", 0), ("all_gather", 1)):
            patch.setattr(dist, name, counted(getattr(dist, name), at))
        fo.fit(model, fo.Adam(model.params), loader, sync_every=sync_every)
    assert np.flatnonzero((model.params[0] != before).any(axis=1)).size > 900
    return sum(sent)


@pytest.mark.parametrize("sync_every", [None, 1, 2])
def test_tables_exchange_only_the_rows_touched(ranks, sync_every):
    assert 8000 < ranks.run(bytes_sent, sync_every)[0] < 200_000


def disagrees(rank, size, what):
    odd = rank == size - 1
    model, train, held_out = problem(seed=int(odd and what == "weights"))
    arrays = {"data": train[:], "validation data": held_out[:]}
    if odd and what in arrays:
        arrays[what][1][-1] ^= True
    train, held_out = (fo.Dataset(*each) for each in arrays.values())
    differs = {name: odd and what == name for name in ("lr", "seed", "number of epochs", "rank=")}
    optimizer = fo.Adam(model.params, 0.01 + differs["lr"])
    loader = fo.Loader(
        train, seed=differs["seed"] + 0, rank=rank - differs["rank="], world_size=size
    )
    with pytest.raises(ValueError, match=what if what == "rank=" else f"disagree on the {what}: "):
        fo.fit(model, optimizer, loader, 1 + differs["number of epochs"], validation=held_out)
    assert optimizer.steps == 0


@pytest.mark.parametrize(
    "what", ["weights", "data", "validation data", "lr", "seed", "number of epochs", "rank="]
)
def test_ranks_that_disagree_are_told_so(ranks, what):
    ranks.run(disagrees, what)


def meets_trouble(rank, size, trouble, sync_every):
    model, train, _ = problem()
    X, y, _ = train[:]
    X[1234, 2] = np.nan if trouble == "DataError" else 0
    if trouble == "DivergenceError":
        model = fo.MLP([6, 16, 1], "squared")
    optimizer, before = (
        fo.SGD(model.params, 1e6 if "Div" in trouble else 0.1),
        digest(list(model.params)),
    )
    loader = fo.Loader(fo.Dataset(X, y), 20, rank=rank, world_size=size)
    callback = (lambda history: {}["lost"]) if rank == 1 else None
    with pytest.raises(getattr(fo, trouble, KeyError)) as caught:
        fo.fit(model, optimizer, loader, 2, callback=callback, sync_every=sync_every)
    assert (digest(list(model.params)) == before) == (trouble != "KeyError")
    return str(caught.value)


@pytest.mark.parametrize("sync_every", [None, 1, 3])
@pytest.mark.parametrize(
    ("trouble", "message"),
    [("DataError", "row 1234, column 2"), ("DivergenceError", "diverged"), ("KeyError", "lost")],
)
def test_an_error_on_one_rank_is_raised_on_all(ranks, trouble, message, sync_every):
    assert all(message in text for text in ranks.run(meets_trouble, trouble, sync_every))


def stops_early(rank, size, by):
    model, train, held_out = problem()
    optimizer, loader = fo.Adam(model.params, 0.3), fo.Loader(train, 50, rank=rank, world_size=size)

    def callback(history):
        if by == "rate":
            optimizer.lr = 0.1
        return by == "callback" and len(history.loss) == 2

    options = {"callback": None if rank else callback, "patience": 2, "validation": held_out}
    history = fo.fit(model, optimizer, loader, 100, **options)
    assert history.stopped_early
    assert model.evaluate(held_out)["loss"] == pytest.approx(min(history.val_loss))
    return len(history.loss), outcome(model, history)


def test_stopping_is_agreed(ranks):
    assert same(ranks.run(stops_early, "callback"))[0] == 2
    assert 2 < same(ranks.run(stops_early, "patience"))[0] < 100
    with pytest.raises(RuntimeError, match="disagree on the lr after the callback"):
        ranks.run(stops_early, "rate")


def resumable(rank, size, folder, sync_every, signal_at=None, number=signal.SIGINT, victim=1):
    """Its schedule follows the number of ranks. Only the first rank can see the checkpoint."""
    model, train, held_out = problem("embeddings", 6000)
    loader = fo.Loader(train, 100, rank=rank, world_size=size)

    def rate(step):
        if signal_at and rank == victim and step >= signal_at * len(loader) and not sent:
            sent.append(os.kill(os.getpid(), number))
        return 0.02 / (1 + step / len(loader))

    optimizer, sent = fo.Adam(model.params, rate, ema=0.9), []
    path = folder and Path(folder, "elsewhere/" * bool(rank), "run.checkpoint")
    options = {"checkpoint": path, "checkpoint_seconds": 0, "sync_every": sync_every}
    try:
        history = fo.fit(model, optimizer, loader, 4, validation=held_out, **options)
    except KeyboardInterrupt:
        return "interrupted", digest(list(model.params)), optimizer.steps / len(loader)
    return digest([list(model.params), history.loss, history.validation]), history.val_loss


@pytest.mark.parametrize("sync_every", [None, 1, 3])
def test_ctrl_c_on_one_rank_stops_all_and_resumes_exactly(ranks, tmp_path, sync_every):
    assert same(ranks.run(resumable, None, sync_every, 1.5))[0] == "interrupted"
    stopped, _, epochs = same(ranks.run(resumable, tmp_path, sync_every, 1.5))
    assert stopped == "interrupted"
    assert 1 < epochs <= 2
    unbroken = same(ranks.run(resumable, None, sync_every))
    assert same(ranks.run(resumable, tmp_path, sync_every)) == unbroken


@pytest.mark.parametrize("sync_every", [None, 1])
def test_a_checkpoint_resumes_on_another_number_of_ranks(ranks, tmp_path, sync_every):
    unbroken = same(ranks.run(resumable, None, sync_every))[1]
    alone = resumable(0, 1, None, None)[1]
    bound = 1.1 * max(unbroken[-1], alone[-1])
    ranks.run(resumable, tmp_path, sync_every, 1.5)
    losses = resumable(0, 1, tmp_path, None)[1]
    assert losses[0] == unbroken[0]
    assert losses[-1] < bound

    (tmp_path / "run.checkpoint").unlink()
    resumable(0, 1, tmp_path, None, 2.5, victim=0)
    losses = same(ranks.run(resumable, tmp_path, sync_every))[1]
    assert losses[0] == alone[0]
    assert losses[-1] < bound


def close_to_one_process(rank, size):
    arrays = map(np.concatenate, zip(*make_chunks(600_000), strict=True))
    train, held_out = fo.Dataset(*arrays).split(0.2)
    losses = []
    for place in ({"rank": rank, "world_size": size}, {}):
        model, loader = fo.MLP([32, 64, 32, 1]), fo.Loader(train, 500, **place)
        optimizer = fo.Adam(model.params, fo.schedules.cosine(0.005, 3 * len(loader)))
        losses.append(fo.fit(model, optimizer, loader, 3, validation=held_out).val_loss[-1])
    assert losses[0] < 1.01 * losses[1]


def test_the_default_learns_as_much_as_one_process(ranks):
    ranks.run(close_to_one_process)


def table_model(rank, size, folder, rows, how):
    import pandas as pd

    from fastopt.tables import sharing, sources

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=rows), "town": rng.choice(list("abcdefghijkl"), rows)}
    )
    frame["y"] = np.where(frame.x + (frame.town < "f") > 0.5, "yes", "no")
    out, lines = Path(folder, f"model{rank}.safetensors"), []
    with pytest.MonkeyPatch.context() as patch:
        if rank:
            patch.setattr(sources, "carry_out", None)  # which converts
        if rank == 1 and how == "apart":
            patch.setattr(sharing, "is_dataset", lambda folder: False)
        table = frame[rank::size] if how == "shards" else frame
        options = {"validation": frame[:500]} if how == "apart" else {}
        model = fo.fit_table(
            table, "y", effort="fast", epochs=20, out=out, log=lines.append, **options
        )
    assert out.exists() == bool(lines) == (rank == 0)
    assert (model.predict(frame) == frame.y).mean() > 0.9
    return digest([list(model.params), model.report])


@pytest.mark.parametrize(("rows", "how"), [(9000, ""), (9000, "apart"), (300, "")])
def test_a_table_is_converted_once_and_gives_one_model(ranks, tmp_path, rows, how):
    same(ranks.run(table_model, tmp_path, rows, how))
    assert os.listdir(tmp_path) == ["model0.safetensors"]


def exact_table(rank, size):
    data = fo.Dataset(*next(make_chunks(6000)))
    options = {"effort": "fast", "epochs": 2}
    ours = fo.fit_table(data, batch_size=100, sync_every=1, **options)
    alone = fo.fit_table(data, batch_size=100 * size, distributed=False, **options)
    assert_allclose(ours.predict_proba(data), alone.predict_proba(data), atol=2e-3)
    with pytest.raises(ValueError, match="disagree on the seed"):
        fo.fit_table(data, seed=rank)


def test_a_table_with_a_sync_at_every_step_gives_one_process_model(ranks):
    ranks.run(exact_table)


def test_shards_of_a_table_are_refused(ranks, tmp_path):
    with pytest.raises(RuntimeError, match="disagree on the table"):
        ranks.run(table_model, tmp_path, 9000, "shards")


def comes_late(rank, size):
    model, train, _ = problem()
    time.sleep(7 * rank)
    with warnings.catch_warnings(record=True) as caught:
        fo.fit(model, fo.SGD(model.params), fo.Loader(train, rank=rank, world_size=size))
    return any("still waiting for the other ranks" in str(each.message) for each in caught)


def test_a_rank_that_waits_for_another_says_so():
    with Ranks(2, FASTOPT_RANK_TIMEOUT=4) as ranks:
        assert ranks.run(comes_late)[0]


def slow_but_alive(rank, size):
    model, train, _ = problem()
    loader = fo.Loader(train, rank=rank, world_size=size)
    fo.fit(model, fo.SGD(model.params), loader, callback=lambda _: time.sleep(5 * (rank == 1)))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_rank_stops_the_others_and_a_busy_one_does_not(number):
    with Ranks(3, FASTOPT_RANK_TIMEOUT=4) as ranks:
        ranks.run(slow_but_alive if number == signal.SIGSTOP else close_to_one_process)
        ranks.start(resumable, None, None, 1.5, number)
        for rank in (0, 2):
            assert "lost contact with another rank" in str(ranks.result(rank, 60))
            ranks.processes[rank].stdin.close()
            assert ranks.processes[rank].wait(60) == 0


def test_torchrun_restarts_from_the_checkpoint_with_the_same_bits(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import os, signal, sys\n"
        "from tests.test_ranks import resumable\n"
        "rank, first = int(os.environ['RANK']), os.environ['TORCHELASTIC_RESTART_COUNT'] == '0'\n"
        "resumed = resumable(rank, 2, sys.argv[1], None, first and 2.5, signal.SIGKILL)\n"
        "print('same' if resumed == resumable(rank, 2, None, None) and not first else 'other')\n"
    )
    command = torchrun(2, program, tmp_path, restarts=1)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert (done.returncode, done.stdout.count("same")) == (0, 2), done.stderr[-6000:]


def test_the_manuals_program_runs_under_torchrun(tmp_path):
    page = (Path(__file__).parents[1] / "docs/processes.md").read_text()
    (tmp_path / "train.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    command = torchrun(2, "train.py")
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-6000:]
    assert float(done.stdout) > 0.9
    assert fo.MLP.load(tmp_path / "model.safetensors").sizes[0] == 8


def test_the_command_prints_and_writes_once_under_torchrun(tmp_path):
    X = np.random.default_rng(0).normal(size=(8000, 2))
    table = np.c_[X, X[:, 0] > X[:, 1]]
    np.savetxt(tmp_path / "table.csv", table, "%g", ",", header="a,b,y", comments="")
    train = "train", "table.csv", "--target=y", "--effort=fast", "--json"
    command = torchrun(2, "-m", "fastopt", *train)
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-6000:]
    assert json.loads(done.stdout)["validation"]["auc"] > 0.99
    assert sorted(os.listdir(tmp_path)) == ["model.safetensors", "table.csv"]
