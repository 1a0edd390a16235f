"""Gradients of rows, against float64 references and torch."""

import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.reference import ELEMENTWISE, OPTIONS, Reference


def summed(rows, shape):
    dense = np.zeros(shape)
    np.add.at(dense, rows.indices, np.asarray(rows.values, np.float64))
    return dense


def step_rows(reference, touched, grad):
    """A dense step, undone for every other row."""
    before, state = reference.p, dict(reference.state)
    reference.step(grad)
    moves = np.isin(np.arange(len(before)), touched).reshape(-1, *[1] * (before.ndim - 1))
    reference.p = np.where(moves, reference.p, before)
    start = reference.settings.get("initial_accumulator_value", 0)
    for name, value in reference.state.items():
        reference.state[name] = np.where(moves, value, state.get(name, start))


def random_rows(rng, shape, count, dtype=np.float32):
    indices = (shape[0] * rng.random(count) ** 3).astype(np.int64)
    return fo.Rows(indices, rng.standard_normal((count, *shape[1:])).astype(dtype))


def on(device, rows):
    return fo.Rows(device.put(rows.indices), device.put(rows.values))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_rows_and_dense_with_clipping_decay_and_averaging(device, rng, name):
    starts = [rng.standard_normal(shape, np.float32) for shape in ((60, 5), 7, (30, 2, 3))]
    params, settings = device.put_all(starts), {"lr": 0.01, "weight_decay": 0.1} | OPTIONS[name][-1]
    optimizer = getattr(fo, name)(params, clip_norm=2.0, ema=0.9, **settings)
    references, averages = [Reference(name, start, **settings) for start in starts], [0, 0, 0]
    for step in range(1, 41):
        grads = [random_rows(rng, start.shape, step % 13) for start in starts]
        dense = [summed(rows, start.shape) for rows, start in zip(grads, starts, strict=True)]
        given = [on(device, rows) for rows in grads]
        for at in (1, 2) if step in (3, 20) else (1,):  # a table may get a dense gradient too
            given[at], grads[at].indices = device.put(dense[at].astype("f")), range(60)
        optimizer.step(given)
        norm = math.sqrt(sum(np.square(grad).sum() for grad in dense))
        assert optimizer.grad_norm == pytest.approx(norm, 1e-6)
        for at, reference in enumerate(references):
            step_rows(reference, grads[at].indices, dense[at] * min(2 / (norm + 1e-6), 1))
            averages[at] = 0.9 * averages[at] + 0.1 * reference.p
        if step in (1, 25, 40):
            with optimizer.averaged():
                for param, average in zip(params, averages, strict=True):
                    assert_allclose(device.get(param), average / (1 - 0.9**step), 2e-5, 2e-5)
    for param, reference in zip(params, references, strict=True):
        assert_allclose(device.get(param), reference.p, 2e-5, 2e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda p: fo.Adam(p, 0.01, eps_uncorrected=True), torch.optim.SparseAdam),
        (lambda p: fo.Adagrad(p, 0.01), torch.optim.Adagrad),
        (lambda p: fo.SGD(p, 0.01), torch.optim.SGD),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_large_steps_match_torch(device, rng, ours, theirs):
    start = rng.standard_normal((50_000, 12))
    param, tensor = device.put(start), torch.tensor(start)
    optimizers = ours(param), theirs([tensor], 0.01)
    for _ in range(3):
        rows = random_rows(rng, start.shape, 20_000, np.float64)
        tensor.grad = torch.sparse_coo_tensor(rows.indices[None], rows.values, start.shape)
        optimizers[0].step(on(device, rows))
        optimizers[1].step()
    assert_allclose(device.get(param), tensor, 1e-10, 1e-12)


LAYOUTS = {
    "packed": lambda device, a: device.put(a),
    "transposed": lambda device, a: device.put(a.T.copy()).T,
    "columns": lambda device, a: device.put(np.hstack([a, a]))[:, a.shape[1] :],
    "every other row": lambda device, a: device.put(a.repeat(2, axis=0))[::2],
}


@given(
    height=st.sampled_from([1, 2, 17, 300]),
    width=st.sampled_from([0, 1, 3, 8, 33, 1024, 1100]),
    count=st.sampled_from([0, 1, 5, 400]),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    kind=st.sampled_from(["i8", "i4", "u2"]),
)
def test_any_shape_and_layout(device, height, width, count, layouts, kind):
    if type(device).__name__ == "TorchGpu" and kind == "u2":
        kind = "i2"
    rng = np.random.default_rng(0)
    start = rng.standard_normal((height, width), np.float32)
    param, reference = LAYOUTS[layouts[0]](device, start), Reference("Momentum", start, lr=0.1)
    optimizer, average = fo.Momentum(param, 0.1, ema=0.5), 0
    for _ in range(3):
        rows = random_rows(rng, start.shape, count)
        indices = device.put(rows.indices.astype(kind).repeat(2))[::2]
        optimizer.step(fo.Rows(indices, LAYOUTS[layouts[1]](device, rows.values)))
        step_rows(reference, rows.indices, summed(rows, start.shape))
        average = 0.5 * average + 0.5 * reference.p
    assert_allclose(device.get(param), reference.p, 1e-5, 1e-5)
    with optimizer.averaged():
        assert_allclose(device.get(param), average / 0.875, 1e-5, 1e-5)


@pytest.mark.parametrize("width", [1, 6, 16, 1050])
@pytest.mark.parametrize(
    ("dtype", "state_dtype"), [(np.float32, "int8"), (bfloat16, "bfloat16"), (np.float16, None)]
)
def test_compact_formats_follow_float64_and_leave_other_rows(
    device, rng, dtype, state_dtype, width
):
    start = (0.1 * rng.standard_normal((40, width))).astype(dtype)
    param, reference = device.put(start), Reference("Adam", start, lr=0.01)
    optimizer = fo.Adam(param, 0.01, state_dtype=state_dtype, clip_norm=math.inf)
    for _ in range(10):
        rows = random_rows(rng, start.shape, 30, dtype)
        rows.indices -= rows.indices % 3 == 2
        optimizer.step(on(device, rows))
        step_rows(reference, rows.indices, dense := summed(rows, start.shape))
        assert optimizer.grad_norm == pytest.approx(np.linalg.norm(dense), 1e-6)
    assert_array_equal(device.get(param)[2::3], start[2::3])
    error = device.get(param).astype(float) - reference.p
    assert np.abs(error).max() < 0.025
    assert np.abs(error).mean() < 0.1 * np.abs(reference.p - start.astype(float)).mean()


def test_a_neighbour_in_one_tile_keeps_its_8_bit_state(device):
    param = device.put(np.zeros((4, 4), np.float32))
    optimizer = fo.SGD(param, 1, momentum=0.5, state_dtype="int8")
    for row, value in ((1, 1), (2, 64), (0, -8), (1, 0)):
        optimizer.step(fo.Rows([row], device.put(np.full((1, 4), value, np.float32))))
    assert_array_equal(device.get(param)[:, 0], [8, -1.5, -64, 0])


def test_a_million_repeats_are_summed_without_drift(device):
    param, values = device.put(np.zeros(3, np.float32)), np.full(10**6, 0.693, np.float32)
    fo.SGD(param, 1).step(fo.Rows(np.ones(10**6, int), device.put(values)))
    assert_allclose(device.get(param), [0, -693_000, 0], 1e-6)


@pytest.mark.parametrize("state_dtype", [None, "int8"])
def test_bits_do_not_depend_on_threads(state_dtype):
    results = []
    for threads in (1, 2, 5):
        fo.set_num_threads(threads)
        rng, param = np.random.default_rng(0), np.zeros((5000, 6), np.float32)
        optimizer = fo.Adam(param, clip_norm=1, state_dtype=state_dtype)
        for _ in range(3):
            optimizer.step(random_rows(rng, param.shape, 30_000))
        results.append(param)
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_resuming_skipping_and_looking_keep_every_bit(device, rng):
    steps = [on(device, random_rows(rng, (50, 4), 5)) for _ in range(12)]
    params = device.put_all([np.ones((50, 4), np.float32)] * 2)
    unbroken, broken = (fo.Adam(param, 0.1, ema=0.9, clip_norm=9) for param in params)
    for rows in steps:
        unbroken.step(rows)
        broken.step(fo.Rows([3], device.put(np.full((1, 4), np.nan, np.float32))))
        with broken.averaged():
            saved = pickle.loads(pickle.dumps(broken.state_dict()))
        broken = fo.Adam(params[1])
        broken.load_state_dict(saved)
        broken.step(rows)
    assert_array_equal(*map(device.get, params))
    with unbroken.averaged(), broken.averaged():
        assert_array_equal(*map(device.get, params))
    saved["groups"][0]["moved_at"][0][0] = 99
    with pytest.raises(ValueError, match="'moved_at' does not fit"):
        broken.load_state_dict(saved)


def test_update_takes_rows_of_torch_tensors():
    param, state = torch.zeros(4, 2), {"v": torch.zeros(4, 2)}
    rows = fo.Rows(torch.tensor([3, 1, 3]), torch.ones(3, 2))
    fo.update(fo.rules.momentum, param, rows, state, step=1, lr=1, momentum=0.5)
    assert_array_equal(param[:, 0], [0, -0.5, 0, -1])
    with pytest.raises(ValueError, match="needs an Optimizer"):
        fo.update(fo.rules.sgd, param, rows, {"ema": state["v"]}, step=1, ema=0.9)


@pytest.mark.parametrize(
    ("indices", "shape", "dtype", "message"),
    [
        ([0, 5], (2, 3), "f", "parameter 1 has the index 5 at position 1, but there are 5 rows"),
        ([-1, 0], (2, 3), "f", "index -1 at position 0"),
        (np.uint64([2**63]), (1, 3), "f", "index 9223372036854775808"),
        ([0.0], (1, 3), "f", "indices in the gradient of parameter 1 have dtype float64"),
        ([True], (1, 3), "f", "expected integers"),
        ([[0]], (1, 3), "f", "expected one axis"),
        ([0, 1], (3, 3), "f", r"values of shape \(3, 3\); expected \(2, 3\)"),
        ([0], (1, 4), "f", r"expected \(1, 3\)"),
        ([0], (1, 3), "d", "expected float32"),
    ],
)
def test_bad_rows_change_nothing(device, indices, shape, dtype, message):
    params = device.put_all([np.zeros((5, 3), np.float32)] * 2)
    optimizer, good = fo.Adam(params), device.put(np.ones((5, 3), np.float32))
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.step([good, fo.Rows(indices, device.put(np.ones(shape, dtype)))])
    assert not any(device.get(param).any() for param in params)
    assert not optimizer.state_dict()["groups"][0]["steps"].any()


def test_values_may_not_be_the_table_and_a_number_has_no_rows():
    table = np.ones((3, 2))
    with pytest.raises(ValueError, match="shares memory"):
        fo.SGD(table).step(fo.Rows([2, 1, 0], table))
    with pytest.raises(ValueError, match="a single number has none"):
        fo.SGD(np.ones(())).step(fo.Rows([0], np.ones(1)))
