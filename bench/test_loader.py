"""A shuffled epoch from the loader"""

import os
from collections import deque

import numpy as np
import pytest
import torch

import fastopt as fo
import fastopt.torch as ft
from bench.race import BEST, LIMIT, OURS, Entry, race
from fastopt.data.synthetic import make_chunks

NUMPY = "NumPy `take`"


def drain(batches):
    deque(batches, maxlen=0)


def permute_and_take(arrays, batch_size, rng=np.random.default_rng(0)):  # noqa: B008
    order = rng.permutation(len(arrays[0]))
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        yield [array.take(rows, axis=0) for array in arrays]


def contenders(data, batch_size):
    arrays, loader = [source.array for source in data.sources], fo.Loader(data, batch_size)
    streams = loader, permute_and_take(arrays, batch_size)
    sums = [sum(batch[0].view(np.uint8).sum(dtype=np.int64) for batch in each) for each in streams]
    assert sums[0] == sums[1]
    return {OURS: lambda: drain(loader), NUMPY: lambda: drain(permute_and_take(arrays, batch_size))}


@pytest.mark.parametrize(("one_thread", "target"), [(False, 3), (True, 2)])
def test_epoch(benchmark, folder, one_thread, target):
    fo.set_num_threads(1 if one_thread else fo.get_num_threads())
    data = fo.Dataset.open(folder)
    case = f"{len(data):,} × 32, batch 1,000" + ", one thread" * one_thread
    race(benchmark, case, contenders(data, 1000), {BEST: target})


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 32, 1000, None])
@pytest.mark.parametrize(
    ("width", "rows"), [(4, 2_000_000), (100, 2000), (1024, 400_000), (16384, 30_000)]
)
def test_widths_and_batches(benchmark, scale, tmp_path, width, rows, batch_size):
    rows = min(scale(rows), 300_000 * (batch_size or rows))
    array = np.random.default_rng(0).random((rows, width // 4), np.float32)
    entries = contenders(fo.Dataset(array).save(tmp_path / "data"), batch_size or rows)
    case = f"{rows:,} rows of {width:,} B, batch {batch_size or rows:,}"
    race(benchmark, case, entries, {BEST: 1}, 20 if rows < 5000 else 1, rounds=5)


def test_torch_loader(benchmark, folder):
    data = fo.Dataset.open(folder)
    loader, tensors = ft.Loader(data), list(map(torch.from_numpy, data[:]))

    def index_select():
        drain(
            [t.index_select(0, rows) for t in tensors]
            for rows in torch.randperm(len(data)).split(1000)
        )

    entries = {OURS: lambda: drain(loader), "torch `index_select`": index_select}
    race(benchmark, f"`fastopt.torch.Loader`, {len(data):,} × 32, batch 1,000", entries)


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(dict(line.split(": ") for line in counters)["read_bytes"])


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux")
def test_cold_file_in_blocks(benchmark, scale, tmp_path):
    rows = len(fo.Dataset.write(tmp_path, make_chunks(scale(15_000_000))))
    files, buffer, passes = list(tmp_path.glob("*.npy")), bytearray(1 << 22), []

    def evict():
        for path in files:
            with open(path) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read_through():
        for path in files:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def epoch():
        before = bytes_read()
        drain(fo.Loader(fo.Dataset.open(tmp_path), shuffle="blocks"))
        passes.append((bytes_read() - before) / sum(path.stat().st_size for path in files))

    entries = {OURS: Entry(epoch, evict), LIMIT: Entry(read_through, evict)}
    race(benchmark, "", entries, {LIMIT: 0.75}, rounds=5)
    case = f"Cold file, blocks, {rows:,} × 32; read {max(passes):.2f} times (limit: a plain read)"
    benchmark.extra_info["case"] = case
