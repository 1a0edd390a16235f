import json
import os
import pickle
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastopt as fo

X = np.arange(6000.0).reshape(2000, 3)


@pytest.fixture
def stored(tmp_path):
    return fo.Dataset(X, np.arange(2000)).save(tmp_path / "data")


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4")])
def test_npy_files_of_any_layout(tmp_path, array):
    np.save(tmp_path / "X.npy", array)
    os.chmod(tmp_path / "X.npy", 0o444)
    assert_array_equal(fo.Dataset(tmp_path / "X.npy")[:][0], X)


def test_nothing_is_copied():
    array = np.zeros(3)
    data = fo.Dataset(array)
    array[1] = 7
    assert data[1] == data[-2] == (7,)
    assert_array_equal(data[::-1][0], [0, 7, 0])


def test_a_folder_holds_plain_npy_files(stored, tmp_path):
    assert_array_equal(np.load(tmp_path / "data" / "X.npy"), X)
    held_out = stored.split(0.25)[1]
    assert_array_equal(held_out.save(tmp_path / "part")[:][0], held_out[:][0])


@pytest.mark.parametrize("shuffle", [True, False])
def test_splits_partition_the_rows_to_any_depth(stored, shuffle):
    rest, test = stored.split(0.1, shuffle=shuffle)
    parts = [*rest.split(300, shuffle=shuffle), test]
    assert [len(part) for part in parts] == [1500, 300, 200]
    rows = np.concatenate([part[:][1] for part in parts])
    assert_array_equal(np.sort(rows) if shuffle else rows, np.arange(2000))
    assert {row for _, yb in fo.Loader(parts[1]) for row in yb} == set(parts[1][:][1])
    assert (abs(test[:][1].mean() - 1000) < 150) == shuffle


@pytest.mark.parametrize("held_out", [0, 0.0, 1.0, 2000, -0.1, float("nan")])
def test_bad_splits(stored, held_out):
    with pytest.raises(ValueError, match=r"held_out must be|leaves one part empty"):
        stored.split(held_out)


def test_bad_arrays_and_files(tmp_path):
    np.save(tmp_path / "cut.npy", X)
    os.truncate(tmp_path / "cut.npy", 5000)
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    (tmp_path / "empty.npy").touch()
    for name in ("cut", "objects", "empty"):
        with pytest.raises(ValueError, match=f"{name}.npy is not a complete .npy file"):
            fo.Dataset(tmp_path / f"{name}.npy")
    with pytest.raises(ValueError, match=r"same number of rows, got \[2000, 3\]"):
        fo.Dataset(X, np.zeros(3))
    with pytest.raises(TypeError, match="array 1 must be a dense array of numbers"):
        fo.Dataset([1], ["a"])
    with pytest.raises(FileNotFoundError, match="not a dataset folder"):
        fo.Dataset.open(tmp_path)


def test_a_newer_format_is_refused(stored, tmp_path):
    path = tmp_path / "data" / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(ValueError, match="needs a newer fastopt"):
        fo.Dataset.open(path.parent)


def test_a_file_cut_short_while_open_raises(stored, tmp_path):
    os.truncate(tmp_path / "data" / "X.npy", 200)
    with pytest.raises(OSError, match="truncated"):
        list(fo.Loader(stored))


def test_overwriting_is_asked_for_and_old_readers_survive(stored, tmp_path):
    folder = tmp_path / "data"
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="not empty"):
        fo.Dataset(X[:5]).save(folder)
    assert len(stored.split(5)[1].save(folder, overwrite=True)) == 5
    assert_array_equal(stored[:][0], X)
    assert len(list(folder.iterdir())) == 4


FAILING_WRITE = """
    import os, resource, signal
    def chunks():
        yield np.ones((50_000, 3)), np.ones(50_000)
        {failure}
        yield np.ones((50_000, 3)), np.ones(50_000)
    fo.Dataset.write({folder!r}, chunks(), overwrite=True)
"""


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))", 1),
    ],
)
def test_a_failed_write_leaves_the_old_dataset_or_none(python, stored, tmp_path, failure, status):
    for name in ("data", "new"):
        python(FAILING_WRITE.format(failure=failure, folder=str(tmp_path / name)), status)
    assert_array_equal(fo.Dataset.open(tmp_path / "data")[:][0], X)
    assert not list(tmp_path.glob("new/*.npy"))
    assert len(stored.save(tmp_path / "new")) == 2000


def test_chunks_must_agree(tmp_path):
    with pytest.raises(ValueError, match="the chunk at row 2000"):
        fo.Dataset.write(tmp_path / "data", [(X,), (X.astype(np.float32),)])
    assert not (tmp_path / "data").exists()


def test_a_pickle_carries_the_files_name_not_its_rows(stored, tmp_path):
    view = np.load(tmp_path / "data" / "X.npy", mmap_mode="r")[::-2, 1:]
    for data in (stored.split(0.5)[1], fo.Dataset(view), fo.Dataset(np.asarray(view))):
        sent = pickle.dumps(fo.Loader(data))
        assert len(sent) < 2000
        assert_array_equal(pickle.loads(sent).dataset[:][0], data[:][0])
    fo.Dataset(X).save(tmp_path / "data", overwrite=True)
    with pytest.raises(OSError, match="removed or replaced"):
        pickle.loads(sent)


def test_private_changes_to_a_map_travel_with_its_pickle(stored, tmp_path):
    private = np.load(tmp_path / "data" / "y.npy", mmap_mode="c")
    private[0] = -1
    assert pickle.loads(pickle.dumps(fo.Dataset(private)))[0] == (-1,)


@pytest.mark.parametrize("shuffle", ["rows", "blocks"])
def test_ids_and_sparse_features_survive_every_road(rng, tmp_path, shuffle):
    dense = rng.poisson(0.05, (3000, 40))
    X, ids = sparse.csc_matrix(dense), np.arange(6000, dtype=np.int32).reshape(-1, 2)
    data = fo.Dataset(X, np.arange(3000), ids=ids)
    X.data[:] = 0
    chunks = (data[at : at + 700] for at in range(0, 3000, 700))
    written = fo.Dataset.write(tmp_path / "chunks", chunks, ids=True)
    for twin in (written, data.save(tmp_path / "saved"), pickle.loads(pickle.dumps(data))):
        assert repr(twin) == "Dataset(sparse int64[3000, 40], int64[3000], ids=int32[3000, 2])"
        seen = []
        for xb, rows, batch_ids in fo.Loader(twin.split(0.1)[0], 128, shuffle, buffer_bytes=9000):
            assert_array_equal(xb.toarray(), dense[rows])
            assert_array_equal(batch_ids, ids[rows])
            seen += rows.tolist()
        assert len(set(seen)) == len(seen) == 2700
    fo.Dataset(dense).save(tmp_path / "saved", overwrite=True)
    assert len(list((tmp_path / "saved").iterdir())) == 2


def test_a_malformed_sparse_matrix_is_refused():
    X = sparse.csr_array(np.eye(3))
    X.indices[1] = 99
    with pytest.raises(ValueError, match="must be < 3"):
        fo.Dataset(X)
