import os
import sys
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import fastopt as fo
from fastopt.data._order import Order


def numbered(rows, batch_size=1000, **options):
    return fo.Loader(fo.Dataset(np.arange(rows)), batch_size, **options)


def epoch(loader):
    return np.concatenate([batch[0] for batch in list(loader)])


def test_5m_rows_make_5000_steps():
    loader = fo.Loader(fo.Dataset(np.broadcast_to(0, 5_000_000)), batch_size=1000)
    assert len(loader) == sum(1 for _ in loader) == 5000


@pytest.mark.parametrize("rows", [1, 2, 3] + [2**k + d for k in (2, 6, 12, 17) for d in (-1, 0, 1)])
@pytest.mark.parametrize("batch_size", [1, 64, 10**12])
def test_an_epoch_is_a_permutation(rows, batch_size):
    assert_array_equal(np.sort(epoch(numbered(rows, batch_size))), np.arange(rows))


@given(
    rows=st.integers(1, 3000),
    batch_size=st.integers(1, 200),
    world_size=st.integers(1, 5),
    drop_last=st.booleans(),
    shuffle=st.booleans(),
)
def test_ranks_take_equal_steps_and_share_the_rows(
    rows, batch_size, world_size, drop_last, shuffle
):
    options = {"world_size": world_size, "drop_last": drop_last, "shuffle": shuffle}
    loaders = [numbered(rows, batch_size, rank=rank, **options) for rank in range(world_size)]
    shares = [[batch for (batch,) in loader] for loader in loaders]
    assert len({tuple(map(len, share)) for share in shares}) == 1
    assert len(shares[0]) == len(loaders[0])
    seen = [row for share in shares for batch in share for row in batch]
    if drop_last:
        assert len(set(seen)) == len(seen) == rows - rows % (batch_size * world_size)
    else:
        assert set(seen) == set(range(rows))
        assert len(seen) < rows + world_size


def test_9_rows_on_2_ranks():
    shares = [list(numbered(9, 4, rank=rank, world_size=2)) for rank in (0, 1)]
    assert [[len(batch) for (batch,) in share] for share in shares] == [[4, 1], [4, 1]]
    assert {row for share in shares for (batch,) in share for row in batch} == set(range(9))


def test_seeds_and_epochs_give_unrelated_orders():
    first = numbered(20_000, seed=0)
    orders = [epoch(first), epoch(first), epoch(numbered(20_000, seed=1)), np.arange(20_000)]
    assert np.abs(np.corrcoef(orders) - np.eye(4)).max() < 0.03
    assert_array_equal(orders[0], epoch(numbered(20_000, seed=0)))


@pytest.mark.parametrize("rows", [3, 4, 5])
def test_every_order_of_a_few_rows_is_equally_likely(rows):
    loader = numbered(rows)
    counts = Counter(tuple(epoch(loader)) for _ in range(6000))
    assert len(counts) == np.prod(range(1, rows + 1))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("rows", [5000, 2**20, 1_000_003])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_sorted_file_mixes_like_a_true_shuffle(rows, rank):
    order = epoch(numbered(rows, rank=rank, world_size=2))
    ones = (order[: len(order) // 50 * 50] >= rows // 2).reshape(-1, 50).sum(axis=1)
    assert ones.var() == pytest.approx(50 / 4, rel=5 * np.sqrt(2 / len(ones)))
    for cell in (order * 8 // rows, order % 8):  # neighbours are independent in high and low bits
        assert stats.chisquare(np.bincount(cell[:-1:2] * 8 + cell[1::2])).pvalue > 1e-4


def test_orders_are_pinned_because_checkpoints_rely_on_them():
    assert epoch(numbered(10, seed=3)).tolist() == [4, 1, 9, 6, 8, 0, 2, 7, 3, 5]
    assert next(iter(numbered(1000, 4)))[0].tolist() == [579, 964, 619, 7]
    assert fo.Dataset(np.arange(10**5)).split(4, seed=1)[1][:][0].tolist() == [
        46790,
        22846,
        59856,
        82789,
    ]


@pytest.mark.parametrize("taken", range(9))
def test_resuming_twice_gives_the_unbroken_stream(taken):
    def stream(loader, count):
        batches = []
        while len(batches) < count:
            for (batch,) in loader:
                batches.append(batch.tolist())
                if len(batches) == count:
                    break
        return batches

    loader, pieces = numbered(14, 4, seed=5), []
    for count in (taken, 3, 6):
        pieces += stream(loader, count)
        saved, loader = loader.state_dict(), numbered(14, 4)
        loader.load_state_dict(saved)
        assert loader.state_dict() == saved
    assert pieces == stream(numbered(14, 4, seed=5), taken + 9)


def test_a_state_for_other_batches_is_refused():
    with pytest.raises(ValueError, match="batch_size=4, but here it is 5"):
        numbered(14, 5).load_state_dict(numbered(14, 4).state_dict())


def test_after_a_break_comes_a_fresh_full_epoch():
    broken, whole = numbered(100, 10), numbered(100, 10)
    for _ in broken:
        break
    epoch(whole)
    assert_array_equal(epoch(broken), epoch(whole))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_is_left_behind():
    def threads():
        time.sleep(1.5)  # the pool's idle workers exit after a second
        return len(os.listdir("/proc/self/task"))

    before = threads()
    next(iter(numbered(10**6)))
    assert threads() <= before


@given(
    dtype=st.sampled_from(["?", "u1", ">i2", "f2", "f4", ">f4", "i8", ">c8", "c16", "g"]),
    shape=st.lists(st.integers(0, 12), max_size=3),
    layout=st.sampled_from([np.asarray, np.asfortranarray, np.flip, lambda a: a.repeat(2, 0)[::2]]),
)
def test_any_dtype_shape_and_layout(dtype, shape, layout):
    values = np.random.default_rng(0).integers(0, 99, (50, *shape))
    X = layout((values * (1 + 2j if "c" in dtype else 1)).astype(dtype))
    for xb, rows in fo.Loader(fo.Dataset(X, np.arange(50)), 7):
        assert xb.dtype == X.dtype.newbyteorder("=")
        assert xb.flags.c_contiguous
        assert_array_equal(xb, X[rows])


@pytest.mark.parametrize("width", [*range(1, 70), 511, 512, 513, 70_000])
def test_every_row_width(rng, width):
    X = rng.integers(0, 256, (40, width), np.uint8)
    for xb, rows in fo.Loader(fo.Dataset(X, np.arange(40)), 16):
        assert_array_equal(xb, X[rows])


def test_rows_beyond_2_to_the_32():
    rows = Order(2**40 + 5, [(0, 2**40 + 5, "key")]).rows(2**39, 10_000)
    assert len(set(rows)) == 10_000
    assert stats.kstest(rows / 2**40, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.5}, "must be an integer"),
        ({"rank": 2, "world_size": 2}, "rank must be at most 1"),
        ({"shuffle": "yes"}, "shuffle must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        numbered(5, **options)
