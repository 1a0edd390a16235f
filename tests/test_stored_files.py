"""A save cut at any point leaves the old file or the new, and a damaged file is refused."""

import itertools
import os
import pickle
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastopt as fo
from fastopt.data import folder as folders
from fastopt.support import atomic, storage
from tests.test_fit import flat, make_data, setup

WRITERS = {module.__file__ for module in (atomic, storage, folders)}


def cut_at(line, action, save):
    """Run `save`, and `action` before that many lines of the writing code. True if it finished."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in WRITERS:
            return None
        if event == "line" and next(lines) == line:
            action()
        return trace

    sys.settrace(trace)
    try:
        save()
    except KeyboardInterrupt:
        return False
    finally:
        sys.settrace(None)
    return next(lines) <= line


def interrupted(line, save):
    return cut_at(line, lambda: signal.raise_signal(signal.SIGINT), save)


def killed(line, save):
    if not (child := os.fork()):
        os._exit(0 if cut_at(line, lambda: os._exit(1), save) else 2)
    return os.waitpid(child, 0)[1] == 0


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("cut", [interrupted, killed])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_dataset_cut_at_every_line(tmp_path, cut, replaces):
    def save(value, overwrite=True):
        chunks = [(np.full((3, 2), value), np.full(3, value))] * 2
        folders.write_folder(path, chunks, overwrite, {"value": value}, {"id": value})

    found = set()
    for line in itertools.count():
        path = tmp_path / str(line)
        if replaces:
            save(1)
        finished = cut(line, lambda: save(2))
        if exists := replaces or (path / "dataset.json").exists():
            data = fo.Dataset.open(path)
            (value,) = {*data[:][0].flat, *data[:][1], data.metadata["value"], data.encoding["id"]}
            found.add(value)
        save(3, overwrite=exists)
        assert len(os.listdir(path)) == 4
        if finished:
            break
    assert found == ({1, 2} if replaces else {2})


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("cut", [interrupted, killed])
def test_a_model_cut_at_every_line(tmp_path, cut):
    models, found = [fo.MLP([2, 1], seed=seed) for seed in range(2)], set()
    for line in itertools.count():
        models[0].save(tmp_path / "model")
        assert os.listdir(tmp_path) == ["model"]
        finished = cut(line, lambda: models[1].save(tmp_path / "model"))
        found.add(flat(fo.MLP.load(tmp_path / "model")).tobytes())
        if finished:
            break
    assert found == {flat(model).tobytes() for model in models}


def test_only_abandoned_work_is_removed(python, tmp_path):
    program = f"""
        import os, pathlib
        from fastopt.support.atomic import scratch_folder
        with scratch_folder({str(tmp_path)!r}) as folder:
            fo.Dataset([1]).save(folder / "data")
            os._exit(0)
    """
    with atomic.scratch_folder(tmp_path) as live, atomic.replacing(tmp_path / "file"):
        python(program)
        python(program)
        with atomic.replacing(tmp_path / "file"):
            assert len(list(tmp_path.glob(".fastopt-*/data"))) == 1
        assert live.exists()
    with atomic.scratch_folder(tmp_path):
        pass
    assert os.listdir(tmp_path) == ["file"]


def test_two_writers_cannot_share_a_folder(tmp_path):
    def chunks():
        yield ([1],)
        with pytest.raises(FileExistsError, match="another dataset is being written"):
            fo.Dataset([5]).save(tmp_path, overwrite=True)
        yield ([2],)

    assert fo.Dataset.write(tmp_path, chunks())[:][0].tolist() == [1, 2]


def test_every_flipped_bit_of_a_model_is_refused_or_harmless(tmp_path):
    model, path = fo.MLP([2, 1]), tmp_path / "model"
    model.save(path)
    whole, refusals = path.read_bytes(), 0
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            loaded = fo.MLP.load(path)
        except ValueError as error:
            refusals += str(path) in str(error)
        else:
            assert (repr(loaded), flat(loaded).tobytes()) == (repr(model), flat(model).tobytes())
    assert refusals > 0.99 * 8 * len(whole)


def test_a_header_that_disagrees_with_its_files_size(tmp_path):
    np.save(path := tmp_path / "X.npy", np.zeros((100, 8)))
    whole = path.read_bytes()
    for old, new in ((b"<f8", b"<f4"), (b"(100, 8)", b"(100, 7)"), (b"(100, 8)", b"(100, 8(")):
        path.write_bytes(whole.replace(old, new))
        with pytest.raises(ValueError, match=r"X.npy is not a complete .npy file"):
            fo.Dataset(path)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "rewritten", [np.ones((99, 4), "i4"), np.ones((99, 4)), np.ones((198, 2), "f")]
)
def test_a_file_rewritten_in_another_layout_is_refused(tmp_path, mapped, rewritten):
    np.save(path := tmp_path / "X.npy", np.ones((99, 4), "f"))
    data, model = fo.Dataset(np.load(path, "r") if mapped else path, np.ones(99)), fo.MLP([4, 1])
    sent = pickle.dumps(data)
    np.save(path, rewritten)
    for use in (
        lambda: data[3],
        lambda: pickle.loads(sent),
        lambda: model.predict(data),
        lambda: model.standardize(data),
        lambda: fo.fit(model, fo.Adam(model.params), fo.Loader(data)),
    ):
        with pytest.raises(OSError, match=r"X.npy was .* after"):
            use()
    assert_array_equal(flat(model), flat(fo.MLP([4, 1])))


def test_a_file_cut_in_the_middle_of_a_read_raises_and_training_is_undone(tmp_path):
    def schedule(step):
        if step == 0:  # as importing a compiler does
            signal.signal(signal.SIGBUS, signal.SIG_DFL)
        if step == 1:  # after every check, and just before the compiled loop reads
            os.truncate(tmp_path / "X.npy", 4096)
        return 0.01

    expected = setup(make_data(20_000), batch_size=2000)
    fo.fit(*expected)
    data = fo.Dataset(*make_data(20_000)).save(tmp_path)
    model, optimizer, _ = setup(lr=schedule)
    with pytest.raises(OSError, match="truncated"):
        fo.fit(model, optimizer, fo.Loader(data, 2000))
    optimizer.lr = 0.01
    fo.fit(model, optimizer, setup(make_data(20_000), batch_size=2000)[2])
    assert_array_equal(flat(model), flat(expected[0]))


def test_a_bus_error_elsewhere_takes_its_usual_course(python, tmp_path):
    np.save(path := tmp_path / "X.npy", np.ones(9999))
    program = f"X = np.load({str(path)!r}, 'r'); fo.Dataset(X); open(X.filename, 'w'); X.sum()"
    assert python(program, -signal.SIGBUS) == ""


def bytes_from_disk():
    with open("/proc/self/io") as counts:
        return int(dict(line.split(": ") for line in counts)["read_bytes"])


READS = {
    "rows": lambda data: [data[row] for row in range(7, len(data), 20_000)],
    "a stride": lambda data: data[::20_000],
    "one batch": lambda data: next(iter(fo.Loader(data, 20))),
    "a small split": lambda data: fo.MLP([32, 1]).predict(data.split(20)[1]),
}


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's counts")
@pytest.mark.parametrize("way", READS)
def test_a_few_rows_of_a_cold_file_read_only_their_pages(tmp_path, way):
    np.save(path := tmp_path / "X.npy", np.ones((400_000, 32), np.float32))
    READS[way](fo.Dataset(path))
    with open(path) as file:
        os.fdatasync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    data, before = fo.Dataset(path), bytes_from_disk()
    READS[way](data)
    assert bytes_from_disk() - before <= 20 * 4 * 4096
