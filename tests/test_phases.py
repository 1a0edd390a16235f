"""Rules that see whole tensors, carry numbers between steps, or have an average of their own."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from fastopt.rules import Matrix, Mean, Rule, Slot
from tests.reference import OPTIONS, WHOLE_TENSOR, Reference

SHAPES = [
    (),
    (1, 1),
    (9000,),
    (3, 0),
    (70, 130),
    (2, 9001),
    (1300, 7),
    (3, 40, 600),
    (50, 9, 3, 3),
    (40, 30, 1, 1),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", WHOLE_TENSOR)
def test_every_shape_matches_float64(device, rng, name, dtype):
    starts = [rng.standard_normal(shape).astype(dtype) for shape in SHAPES]
    params, settings = device.put_all(starts), {"lr": 0.05, "weight_decay": 0.1}
    optimizer = getattr(fo, name)(params, clip_norm=50.0, **settings)
    references = [Reference(name, start, **settings) for start in starts]
    for step in range(4):
        grads = [np.asarray(rng.standard_normal(s) * rng.random(s[-1:]), dtype) for s in SHAPES]
        norm = np.sqrt(sum(np.square(grad, dtype=float).sum() for grad in grads))
        if step == 2:
            optimizer.step(device.put_all([np.full_like(grad, np.nan) for grad in grads]))
        optimizer.step(device.put_all(grads))
        for reference, grad in zip(references, grads, strict=True):
            reference.step(grad * min(50 / (norm + 1e-6), 1))
    tolerance = 2e-5 if dtype is np.float32 else 1e-11
    for param, reference in zip(params, references, strict=True):
        assert_allclose(device.get(param), reference.p, tolerance, tolerance)


@given(
    name=st.sampled_from(WHOLE_TENSOR),
    shape=st.lists(st.sampled_from([1, 2, 3, 17, 40, 530]), min_size=2, max_size=3),
    data=st.data(),
)
def test_any_layout_of_parameter_and_gradient(name, shape, data):
    def laid_out(array):
        axes = data.draw(st.permutations(range(array.ndim)))
        return array.transpose(axes).copy().transpose(np.argsort(axes))

    rng = np.random.default_rng(0)
    param = laid_out(rng.standard_normal([min(n, 17) for n in shape[:-2]] + shape[-2:]))
    reference, optimizer = Reference(name, param, lr=0.1), getattr(fo, name)(param, 0.1)
    for _ in range(2):
        optimizer.step(grad := laid_out(rng.standard_normal(param.shape)))
        reference.step(grad)
    assert_allclose(param, reference.p, 1e-10, 1e-10)


@pytest.mark.parametrize("name", [*WHOLE_TENSOR[:2], "NAdam", "ScheduleFreeAdamW"])
def test_the_bits_depend_on_neither_threads_nor_a_resume(rng, name):
    shapes, results = [(700, 1100), (50_000,), (300, 40, 3, 3)], []
    starts, grads = ([rng.standard_normal(s).astype(bfloat16) for s in shapes] for _ in "ab")
    for threads in (1, 3):
        fo.set_num_threads(threads)
        optimizer = getattr(fo, name)([p.copy() for p in starts], 0.1, state_dtype="int8", ema=0.9)
        for _ in range(3):
            optimizer.step(grads)
            optimizer = pickle.loads(pickle.dumps(optimizer)) if threads > 1 else optimizer
        results.append(optimizer.params)
    for one, other, start in zip(*results, starts, strict=True):
        assert_array_equal(one, other)
        assert (one != start).mean() > 0.5


@pytest.mark.parametrize("name", ["LAMB", "Muon"])
def test_compact_state_stays_near_the_reference(device, rng, name):
    start = rng.standard_normal((37, 301), np.float32)
    param, reference = device.put(start), Reference(name, start, lr=0.1)
    optimizer = getattr(fo, name)(param, 0.1, state_dtype="int8")
    for grad in rng.standard_normal((3, *start.shape), np.float32):
        optimizer.step(device.put(grad))
        reference.step(grad)
    moved = reference.p - start
    assert_allclose(device.get(param) - start, moved, atol=0.3 * moved.std())


def test_adafactor_keeps_only_rows_and_columns():
    assert fo.Adafactor(np.zeros((1000, 500), np.float32)).groups[0].state.nbytes < 9000


@pytest.mark.parametrize("name", WHOLE_TENSOR)
def test_rows_are_refused_before_anything_moves(name):
    params = [np.ones((3, 2)), np.ones((3, 2))]
    with pytest.raises(ValueError, match=r"parameter 1 is sparse, and .* needs whole tensors"):
        getattr(fo, name)(params).step([np.ones((3, 2)), fo.Rows([0], np.ones((1, 2)))])
    assert_array_equal(params, 1)


def test_state_of_the_wrong_shape_is_refused():
    param = np.ones((4, 3))
    state = fo.init_state(fo.rules.adafactor, param) | {"row": np.zeros((3, 1))}
    with pytest.raises(
        ValueError, match=r"'row' of parameter 0 must be contiguous, of shape \(4, 1\)"
    ):
        fo.update(fo.rules.adafactor, param, param.copy(), state, step=1)
    state = fo.init_state(fo.rules.asgd, param) | {"carried": np.zeros(1)}
    with pytest.raises(TypeError, match="must be 2 float64s"):
        fo.update(fo.rules.asgd, param, param.copy(), state, step=1)


@pytest.mark.parametrize("name", ["ASGD", "ScheduleFreeAdamW"])
def test_a_rules_own_average(device, rng, name):
    start, settings = rng.standard_normal(50), {"lr": 0.1} | OPTIONS[name][-1]
    params, reference = device.put_all([start, start]), Reference(name, start, **settings)
    optimizer = getattr(fo, name)(params, **settings)
    for grad in rng.standard_normal((20, 50)):
        optimizer.step([device.put(grad), None])
        reference.step(grad)
    before = device.get(params[0])
    with optimizer.averaged(), optimizer.averaged():
        expected = reference.state["a"] if name == "ASGD" else reference.x
        assert_allclose(list(map(device.get, params)), [expected, start], 1e-12)
    assert_array_equal(device.get(params[0]), before)


@pytest.mark.parametrize("name", ["NAdam", "ASGD", "Rprop"])
def test_a_changing_rate_has_torchs_effect(rng, name):
    param, tensor = np.ones(9), torch.ones(9, dtype=torch.float64)
    ours, theirs = getattr(fo, name)(param), getattr(torch.optim, name)([tensor])
    for grad in rng.standard_normal((20, 9)):
        ours.lr = theirs.param_groups[0]["lr"] = rng.random() / 10
        ours.step(grad)
        tensor.grad = torch.tensor(grad)
        theirs.step()
    assert_allclose(param, tensor, atol=1e-6)


@pytest.mark.parametrize("name", [*WHOLE_TENSOR, "ScheduleFreeAdamW"])
def test_fit_resumes_to_the_same_bits(tmp_path, rng, name):
    X, results = rng.standard_normal((600, 4)), []
    for legs in ([3], [1, 3]):
        for epochs in legs:
            model, loader = (
                fo.MLP([4, 16, 1], "squared"),
                fo.Loader(data := fo.Dataset(X, X[:, 0]), 50),
            )
            file = tmp_path / str(len(legs))
            optimizer = getattr(fo, name)(model.params, 0.03)
            history = fo.fit(model, optimizer, loader, epochs, validation=data, checkpoint=file)
        results.append(model.predict(X))
        assert history.val_loss[-1] < history.loss[0] / 2
    assert_array_equal(*results)


def unit_coefficients(step, tensor, lr=1.0):
    return (lr / tensor.means[0],)


def size_of(p, g, state, c):
    return (abs(g),)


def descend(p, g, state, c):
    return p - c[0] * g, state


def test_a_users_own_phases(device):
    rule = Rule("unit", unit_coefficients, descend, phases=(Mean(size_of, ("size",)),))
    fo.Optimizer(rule, param := device.put(np.zeros(2))).step(device.put(np.array([1.0, -3])))
    assert_allclose(device.get(param), [-0.5, 1.5])
    with pytest.raises(TypeError, match="a phase cannot go into"):
        Rule("bad", unit_coefficients, descend, (Slot("m"),), phases=(Mean(size_of, ("m",)),))


def test_an_error_in_a_matrix_phase_reaches_the_caller():
    def fail(matrix, products, settings):
        raise KeyError("mine")

    phases = (Matrix(size_of, ("x",), fail),)
    rule = Rule(
        "failing", lambda step, lr=1.0: (lr,), descend, (Slot("x", exact=True),), phases=phases
    )
    with pytest.raises(KeyError, match="mine"):
        fo.Optimizer(rule, param := np.ones((2, 2))).step(np.ones((2, 2)))
    assert_array_equal(param, 1)
