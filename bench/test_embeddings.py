"""`fit` with embeddings: a shuffled epoch with Adam, from a mapped file"""

import copy
import sys

import numpy as np
import pytest

import fastopt as fo
from bench.embedding_peers import Fbgemm, JaxNumeric, TorchSparse, has_fbgemm
from bench.process import peak_megabytes
from bench.race import BEST, OURS, Entry, gauge, race

TORCH, FBGEMM, SMALLER = "torch `SparseAdam`", "FBGEMM", "tables a tenth as large"
BATCH, PEER_STEPS = 1024, 300  # the peers are so much slower that they do part of an epoch
CLICK = [13, 64, 32, 1]
FIT = f"""
    import sys, fastopt as fo
    model = fo.MLP({CLICK}, embeddings=[(int(sys.argv[2]), 8)] * 26)
    fo.fit(model, fo.Adam(model.params), fo.Loader(fo.Dataset.open(sys.argv[1]), {BATCH}))
"""


def clicks(folder, rows, numbers, fields, count):
    """Ids follow Zipf's law, and the common ones are scattered over their table."""
    rng = np.random.default_rng(0)
    places, effects = rng.permutation(count).astype(np.int32), rng.normal(0, 0.3, count)

    def chunk(size):
        X = rng.standard_normal((size, numbers), np.float32)
        ids = places[(count ** rng.random((size, fields))).astype(int) - 1]
        scores = X[:, :2].sum(axis=1) + effects[ids].sum(axis=1) + rng.logistic(size=size)
        return X, (scores > 1).astype(np.float32), ids

    return fo.Dataset.write(
        folder, (chunk(min(rows - at, 10**5)) for at in range(0, rows, 10**5)), ids=True
    )


def epoch_of(model, data):
    optimizer, loader = fo.Adam(model.params), fo.Loader(data, BATCH)
    return lambda: fo.fit(model, optimizer, loader)


@pytest.mark.parametrize(
    ("name", "sizes", "fields", "table"),
    [
        pytest.param("Click model", CLICK, 26, (10**5, 8), marks=pytest.mark.whole_job(2)),
        ("Ratings", [0, 64, 32, 1], 2, (10**6, 32)),
    ],
    ids=["click", "ratings"],
)
def test_ids(benchmark, scale, tmp_path, name, sizes, fields, table):
    table = scale(table[0]), table[1]
    data = clicks(tmp_path / "data", scale(5_000_000), sizes[0], fields, table[0])
    model, first = fo.MLP(sizes, embeddings=[table] * fields), data[: PEER_STEPS * BATCH]
    peers, targets = {TORCH: TorchSparse(model, first, BATCH)}, {TORCH: 10}
    if has_fbgemm():
        peers[FBGEMM] = Fbgemm(model, first, BATCH)
        targets |= {FBGEMM: 5} if sizes is CLICK else {}
    twin, in_order = (
        copy.deepcopy(model),
        fo.Loader(fo.Dataset(*first[:2], ids=first[2]), BATCH, False),
    )
    (loss,) = fo.fit(twin, fo.Adam(twin.params), in_order).loss
    for peer, run in peers.items():
        assert run(shuffle=False) == pytest.approx(loss, 0.003 if peer == TORCH else 0.1)
    entries = {peer: Entry(run, share=len(first[1]) / len(data)) for peer, run in peers.items()}
    layers = "-".join(map(str, sizes))
    case = f"{name}: {fields} tables of {table[0]:,} × {table[1]}, {layers}, {len(data):,} rows"
    race(
        benchmark, case, entries | {OURS: epoch_of(model, data)}, targets, rounds=3, rows=len(data)
    )


@pytest.mark.slow
def test_larger_tables(benchmark, scale, tmp_path):
    entries, rows = {}, scale(5_000_000)
    for name, count in ((SMALLER, scale(10**6) // 10), (OURS, scale(10**6))):
        data = clicks(tmp_path / str(count), rows, 13, 26, count)
        entries[name] = epoch_of(fo.MLP(CLICK, embeddings=[(count, 8)] * 26), data)
    case = f"Click model with tables of {count:,} rows"
    race(benchmark, case, entries, {SMALLER: 0.6}, rounds=3, rows=rows)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(benchmark, scale, tmp_path):
    clicks(tmp_path / "data", scale(5_000_000), 13, 26, count := scale(10**6))
    needed = 3 * 26 * count * 8 * 4 / 1e6
    case = f"Memory over the {needed:,.0f} MB of a click model's tables and state"
    gauge(
        benchmark,
        case,
        lambda: peak_megabytes(FIT, tmp_path / "data", count) / needed,
        "x",
        1.25,
        1,
    )


def test_numeric_embeddings(benchmark, folder, scale):
    rows, batch_size = scale(256_000) // 256 * 256, 256
    data = fo.Dataset.open(folder)
    data = data.split(len(data) - rows, shuffle=False)[0]
    model = fo.MLP(
        [32, 128, 128, 128, 1], activation="silu", dropout=0.15, numeric_embeddings=(48, 8)
    )
    model.standardize(data)
    forms = {"JAX `scan`, by a product": False, "JAX `scan`, by a lookup": True}
    peers = {
        name: JaxNumeric(model, *data[:], batch_size, lookup) for name, lookup in forms.items()
    }
    optimizer, loader = fo.Adam(model.params), fo.Loader(data, batch_size)
    fo.fit(model, optimizer, fo.Loader(data, batch_size, False))
    for peer in peers.values():
        peer(shuffle=False)
        twin = copy.deepcopy(model)
        twin.params = peer.weights()
        assert twin.evaluate(data)["loss"] == pytest.approx(model.evaluate(data)["loss"], 0.03)
    case = f"32-128-128-128-1 with numeric embeddings, SiLU and dropout, batch 256, {rows:,} rows"
    entries = peers | {OURS: lambda: fo.fit(model, optimizer, loader)}
    race(benchmark, case, entries, {BEST: 2.5}, rounds=3, rows=rows)
