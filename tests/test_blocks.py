"""`shuffle="blocks"`, for files beyond memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from fastopt.data import blocks
from fastopt.data.blocks import share_of
from fastopt.data.synthetic import make_chunks
from fastopt.support.team import ALONE
from tests.test_fit import flat
from tests.test_loader import epoch


@given(
    rows=st.integers(4, 5000),
    window=st.integers(20, 6000),
    batch_size=st.integers(1, 700),
    world_size=st.integers(1, 3),
    split=st.sampled_from([None, True, False]),
    taken=st.integers(0, 5),
)
def test_every_row_once_with_splits_ranks_and_resume(
    rows, window, batch_size, world_size, split, taken
):
    data = fo.Dataset(np.arange(rows))
    data = data if split is None else data.split(1)[0].split(0.3, shuffle=split)[rows % 2]

    def loader(rank, shuffle="blocks"):
        options = {"rank": rank, "world_size": world_size, "buffer_bytes": 8 * window}
        return fo.Loader(data, batch_size, shuffle, **options)

    shares = [epoch(loader(rank)) for rank in range(world_size)]
    assert len(set(map(len, shares))) == 1
    assert_array_equal(np.sort(np.concatenate(shares)[: len(data)]), np.sort(data[:][0]))
    first, second = loader(0), loader(0, shuffle=True)
    head = [batch for _, (batch,) in zip(range(min(taken, len(first) - 1)), first, strict=False)]
    second.load_state_dict(first.state_dict())
    assert_array_equal(np.concatenate([*head, epoch(second)]), shares[0])


def test_each_window_reads_a_few_runs_and_is_a_fair_sample():
    data = fo.Dataset(np.arange(10**6), np.zeros(10**6))
    loader = fo.Loader(data, 50_000, "blocks", buffer_bytes=16 * 50_000)
    windows = [[np.sort(rows) for rows, _ in loader] for _ in range(2)]
    for rows in windows[0]:
        assert (np.diff(rows) > 1).sum() <= 3 * 128  # a batch may reach into its neighbours
        assert (rows < 300_000).mean() == pytest.approx(0.3, abs=0.01)
    assert len(np.intersect1d(windows[0][0], windows[1][0])) < 10_000


@pytest.fixture(scope="module")
def sorted_by_label(tmp_path_factory):
    X, y = map(np.concatenate, zip(*make_chunks(600_000), strict=True))
    order = np.argsort(y, kind="stable")
    return fo.Dataset(X[order], y[order]).save(tmp_path_factory.mktemp("sorted") / "data")


def test_a_sorted_file_trains_as_well_as_with_a_true_shuffle(sorted_by_label):
    (train, held_out), results = sorted_by_label.split(0.1), []
    for shuffle in ("rows", "blocks"):
        model, loader = fo.MLP([32, 32, 1]), fo.Loader(train, 200, shuffle, buffer_bytes=4 << 20)
        optimizer = fo.Adam(model.params, fo.schedules.cosine(0.01, 2 * len(loader)))
        results.append(fo.fit(model, optimizer, loader, 2, validation=held_out).val_loss[-1])
    assert results[1] == pytest.approx(results[0], rel=0.01)
    assert results[1] == pytest.approx(model.evaluate(held_out)["loss"], rel=1e-6)
    assert share_of(held_out, ALONE, True).mapped_bytes == sorted_by_label.mapped_bytes // 10


@pytest.mark.parametrize("split", [False, True])
def test_a_file_sorted_into_many_classes_gives_every_window_most_of_them(rng, split):
    X, y = np.zeros((400_000, 32), np.float32), np.sort(rng.integers(0, 1000, 400_000))
    data = fo.Dataset(X, y).split(0.1)[0] if split else fo.Dataset(X, y)
    loader = fo.Loader(data, 10_000, "blocks", buffer_bytes=X.nbytes // 20)
    batches = [labels for _, labels in loader]
    assert min(len(np.unique(labels)) for labels in batches) > 950
    assert_array_equal(np.sort(np.concatenate(batches)), np.sort(data[:][1]))
    again = fo.Loader(data, 10_000)
    again.load_state_dict(loader.state_dict())
    assert_array_equal(next(iter(again))[1], next(iter(loader))[1])


def test_rare_classes_at_the_end_of_a_file_are_mixed_too(rng):
    y = np.sort(np.where(rng.random(10**6) < 0.97, 0, rng.integers(1, 100, 10**6)))
    data = fo.Dataset(np.zeros((10**6, 32), np.float32), y)
    _, labels = next(iter(fo.Loader(data, 100_000, "blocks", buffer_bytes=16 << 20)))
    assert len(np.unique(labels)) > 90


@pytest.mark.parametrize("classes", [2, None])
def test_large_blocks_stay_where_they_mix_well(rng, classes):
    y = np.arange(400_000) * classes // 400_000 if classes else rng.integers(0, 1000, 400_000)
    data = fo.Dataset(np.zeros((400_000, 32), np.float32), y)
    assert fo.Loader(data, shuffle="blocks", buffer_bytes=4 << 20).state_dict()["fine_blocks"] == 0


@pytest.mark.parametrize("batch_size", [777, 100_000])
def test_fit_takes_the_loaders_batches(sorted_by_label, batch_size):
    models = [fo.MLP([32, 1]) for _ in "ab"]
    loaders = [fo.Loader(sorted_by_label, batch_size, "blocks", buffer_bytes=1 << 20) for _ in "ab"]
    fo.fit(models[0], fo.SGD(models[0].params, 0.1), loaders[0])
    optimizer = fo.SGD(models[1].params, 0.1)
    for xb, yb in loaders[1]:
        optimizer.step(models[1].loss_and_grad(xb, yb)[1])
    assert_array_equal(flat(models[0]), flat(models[1]))


def test_blocks_are_chosen_by_memory_and_a_checkpoint_keeps_the_choice(
    sorted_by_label, monkeypatch
):
    roomy, train = fo.Loader(sorted_by_label), sorted_by_label.split(0.5)[0]
    expected = fo.MLP([32, 1])
    expected.standardize(train)
    monkeypatch.setattr(blocks, "allowed_bytes", lambda: 100 << 20)
    tight = fo.Loader(sorted_by_label)
    assert (roomy.shuffle, tight.shuffle) == ("rows", "blocks")
    assert fo.Loader(fo.Dataset(*sorted_by_label[:])).shuffle == "rows"  # it is in memory already
    roomy.load_state_dict(tight.state_dict())
    assert_array_equal(next(iter(roomy))[0], next(iter(tight))[0])
    model = fo.MLP([32, 1])
    model.standardize(train)
    assert_allclose(model.scaling, expected.scaling, atol=1e-12)


@pytest.mark.parametrize("width", [128, 100])
def test_blocks_of_huge_pages(tmp_path, monkeypatch, width):
    monkeypatch.setattr(blocks, "_FEWEST_HUGE", 2)
    rows = np.arange(200_001)
    data = fo.Dataset(np.repeat(rows.astype(np.uint8)[:, None], width, 1), rows).save(
        tmp_path / "data"
    )
    X, seen = map(
        np.concatenate, zip(*fo.Loader(data, 999, "blocks", buffer_bytes=7 << 20), strict=True)
    )
    assert_array_equal(np.sort(seen), rows)
    assert_array_equal(X[:, -1], seen % 256)
