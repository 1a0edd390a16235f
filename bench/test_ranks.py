"""`fit` on several processes of one thread each, on loopback, with the default exchanges"""

from functools import cache
from statistics import mean

import pytest

import fastopt as fo
from bench.race import OURS, Entry, gauge, race
from bench.test_embeddings import CLICK, clicks
from bench.trainers import TorchDdp
from tests.flights import before_departure
from tests.ranks import Ranks

ONE, DDP = "one process", "torch DDP"
DDP_STEPS = 300  # it is so much slower that it is timed on part of an epoch
SEEDS = 2


@cache
def _training(rank, size, folder, sizes, tables):
    model = fo.MLP(sizes, embeddings=[(tables, 8)] * 26 if tables else None)
    loader = fo.Loader(fo.Dataset.open(folder), 1000, rank=rank, world_size=size)
    return model, fo.Adam(model.params), loader


def epoch(rank, size, folder, sizes, tables=0):
    return fo.fit(*_training(rank, size, folder, tuple(sizes), tables)).loss[0]


@cache
def _ddp(rank, size, folder, sizes, rows):
    X, y = fo.Dataset.open(folder)[:rows]
    return TorchDdp(fo.MLP(sizes), X[rank::size], y[rank::size], 1000)


def ddp_epoch(rank, size, folder, sizes, rows):
    _ddp(rank, size, folder, tuple(sizes), rows)()


def ddp_agrees(rank, size, folder, sizes, rows):
    data, model = fo.Dataset(*fo.Dataset.open(folder)[:rows]), fo.MLP(sizes)
    loader = fo.Loader(data, 1000, False, rank=rank, world_size=size)
    fo.fit(model, fo.Adam(model.params), loader, sync_every=1)
    (peer := _ddp(rank, size, folder, tuple(sizes), rows))(shuffle=False)
    twin = fo.MLP(sizes)
    twin.params = peer.weights()
    assert twin.evaluate(data)["loss"] == pytest.approx(model.evaluate(data)["loss"], 0.005)


def run(benchmark, case, targets, rows, one, two, *job, **peers):
    entries = {ONE: lambda: one.run(epoch, *job), OURS: lambda: two.run(epoch, *job)}
    alone, together = (entry()[0] for entry in entries.values())
    assert together == pytest.approx(alone, 0.1)
    race(benchmark, case, entries | peers, targets, rounds=5, rows=rows)


@pytest.fixture(scope="module")
def one():
    with Ranks(1) as started:
        yield started


@pytest.fixture(scope="module")
def two():
    with Ranks(2) as started:
        yield started


@pytest.mark.whole_job(6)
def test_dense(benchmark, folder, one, two):
    rows, job = len(fo.Dataset.open(folder)), (folder, [32, 64, 32, 1])
    two.run(ddp_agrees, *job, part := min(2000 * DDP_STEPS, rows))
    ddp = Entry(lambda: two.run(ddp_epoch, *job, part), share=part / rows)
    case = f"Two processes: 32-64-32-1, batch 1,000, {rows:,} rows"
    run(benchmark, case, {ONE: 1.8, DDP: 10}, rows, one, two, *job, **{DDP: ddp})


@pytest.mark.whole_job(7)
def test_click(benchmark, scale, tmp_path, one, two):
    rows = len(clicks(tmp_path, scale(5_000_000), CLICK[0], 26, count := scale(10**5)))
    case = f"Two processes: click model, {rows:,} rows"
    run(benchmark, case, {ONE: 1.5}, rows, one, two, tmp_path, CLICK, count)


def demo_loss(rank, size, seed, folder):
    """As `fastopt demo` trains, with a rate that falls by the epoch."""
    train, held_out = fo.Dataset.open(folder).split(0.1)
    model = fo.MLP([32, 64, 32, 1], seed=seed)
    loader = fo.Loader(train, 1000, seed=seed, rank=rank, world_size=size)
    rate = fo.schedules.inverse_time(5e-3, 4.0, every=len(loader))
    return fo.fit(model, fo.Adam(model.params, rate), loader, 3, validation=held_out).val_loss[-1]


def flights_loss(rank, size, seed, rows):
    flights = before_departure().sample(frac=1, random_state=0)[:rows]
    train, test = flights[len(flights) // 5 :], flights[: len(flights) // 5]
    return fo.fit_table(train, "y", effort="fast", epochs=8, seed=seed).evaluate(test)["loss"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 4, 8])
@pytest.mark.parametrize("data", ["the demo's data", "the flights"])
def test_loss(benchmark, scale, folder, one, data, count):
    if scale.tiny and count > 2:
        pytest.skip("starting so many processes is slow")
    loss, given = (demo_loss, folder) if "demo" in data else (flights_loss, scale(10**6))

    def excess():
        seeds = range(1 if scale.tiny else SEEDS)
        with Ranks(count) as ranks:
            losses = [mean(each.run(loss, s, given)[0] for s in seeds) for each in (ranks, one)]
        return 100 * (losses[0] / losses[1] - 1)

    case = f"Held-out loss above one process's, on {data} with {count} ranks, {SEEDS} seeds"
    gauge(benchmark, case, excess, "%", 0.5, rounds=1)
