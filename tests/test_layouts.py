"""Lengths, strides, alignment and overlap."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.reference import Reference


def check_against_reference(device, rng, base, cut, make_grad=None):
    """Update the views `cut(base)`: they must follow the reference, and nothing else may move."""
    expected, memory = base.copy(), device.put(base)
    references = [Reference("Adam", view, lr=0.1) for view in cut(expected)]
    optimizer = fo.Adam(cut(memory), lr=0.1)
    for _ in range(2):
        grads = [rng.standard_normal(r.p.shape).astype(base.dtype) for r in references]
        optimizer.step([(make_grad or device.put)(grad) for grad in grads])
        for reference, grad in zip(references, grads, strict=True):
            reference.step(grad)
    touched = np.zeros(base.shape, bool)
    for view, mark, reference in zip(cut(expected), cut(touched), references, strict=True):
        view[...], mark[...] = reference.p, True
    assert_allclose(device.get(memory), expected, atol=2e-6)
    assert_array_equal(device.get(memory)[~touched], base[~touched])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_element_moves_once_and_no_neighbour(device, rng, dtype):
    lengths = [0, 1, 7, 8, 9, 63, 65, 0, 8191, 8192, 8193, 100_003]
    starts = np.cumsum([1] + [length + 3 for length in lengths]).tolist()
    base = rng.standard_normal(starts[-1]).astype(dtype)
    spans = list(zip(starts, lengths, strict=False))
    check_against_reference(device, rng, base, lambda a: [a[s : s + n] for s, n in spans])


@pytest.mark.parametrize("empty", [0, 41, 79])
def test_an_empty_tensor_among_80(device, rng, empty):
    def cut(array):
        return [array[6 * i : 6 * i + (0 if i == empty else 5)] for i in range(80)]

    check_against_reference(device, rng, rng.standard_normal(480).astype(np.float32), cut)


VIEWS = {
    "transposed": lambda a: [a[0].T],
    "sliced": lambda a: [a[::2, 1:, ::3]],
    "inner runs": lambda a: [a[:, :, :20]],
    "interleaved": lambda a: [a[:, :, ::2], a[:, :, 1::2]],
    "columns": lambda a: [a[:, :, i] for i in range(6)],
    "length one": lambda a: [a[:1, :, 2:3]],
}


@pytest.mark.parametrize("transposed_grad", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_strided_views(device, rng, view, transposed_grad):
    base = rng.standard_normal((7, 130, 65)).astype(np.float32)

    def other_layout(grad):
        return (
            device.put(grad.T.copy()).T if grad.ndim == 2 else device.put(np.asfortranarray(grad))
        )

    check_against_reference(device, rng, base, VIEWS[view], transposed_grad and other_layout)


@given(data=st.data(), shape=st.lists(st.integers(1, 14), min_size=1, max_size=4))
def test_any_view_with_any_gradient_layout(data, shape):
    rng = np.random.default_rng(0)
    index = tuple(data.draw(st.slices(extent)) for extent in shape)
    axes, grad_axes = (data.draw(st.permutations(range(len(shape)))) for _ in range(2))
    base = rng.standard_normal(shape)
    expected, param = base.copy(), base[index].transpose(axes)
    grad = rng.standard_normal(param.shape)
    expected[index].transpose(axes)[...] -= grad
    fo.SGD(param, lr=1).step(grad.transpose(grad_axes).copy().transpose(np.argsort(grad_axes)))
    assert_array_equal(base, expected)


def test_zero_dimensions_with_a_scalar_gradient():
    param = np.array(3.0)
    fo.SGD(param, lr=0.25).step(2 * param)
    assert param == 1.5


def test_an_array_at_an_odd_address():
    memory = np.zeros(4 * 100 + 2, np.uint8)
    param = memory[1:-1].view(np.float32)
    fo.SGD(param, lr=1).step(np.arange(100, dtype=np.float32))
    assert_array_equal(param, -np.arange(100))
    assert memory[0] == memory[-1] == 0


def test_gradients_may_be_broadcast_shared_or_the_parameter_itself():
    params = [np.ones((3, 50)) for _ in range(4)]
    shared = np.full((3, 50), 2.0)
    fo.SGD(params, lr=0.5).step(
        [np.broadcast_to(np.arange(50.0), (3, 50)), shared, shared, params[3]]
    )
    assert_array_equal(params[0][2], 1 - np.arange(50) / 2)
    assert_array_equal([params[1], params[2], params[3] - 0.5], 0)


@pytest.mark.parametrize(
    "cut",
    [
        lambda a: [a, a],
        lambda a: [a[:5], a[4:]],
        lambda a: [a[::2], a[::3]],
        lambda a: [{"params": a}, {"params": [a[9:]], "lr": 1}],
    ],
)
def test_overlapping_parameters_are_refused(device, cut):
    with pytest.raises(ValueError, match="shares memory with parameter 0"):
        fo.SGD(cut(device.put(np.zeros(10))))


def test_a_parameter_that_overlaps_itself_is_refused():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(9), 3, writeable=True)
    with pytest.raises(ValueError, match="overlaps itself"):
        fo.SGD(windows)


def test_a_gradient_that_is_another_parameter_is_refused():
    x, y = np.ones(3), np.ones(3)
    with pytest.raises(ValueError, match="the gradient of parameter 0 shares memory with param"):
        fo.SGD([x, y]).step([y, y.copy()])
    assert_array_equal([x, y], 1)


@pytest.mark.large
def test_more_than_2_to_the_31_elements(device):
    size = 2**31 + 70
    param = device.put(np.zeros(size, np.float32))
    grad, marks = np.zeros(size, np.float32), [0, 2**31 - 1, 2**31, size - 1]
    grad[marks] = 1
    fo.SGD(param, lr=1).step(grad if isinstance(param, np.ndarray) else device.put(grad))
    assert [device.get(param[at : at + 1])[0] for at in marks] == [-1] * 4


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(300, 1001), (17, 70_000), (5000, 3), (9, 70, 45)])
def test_a_transposed_gradient_gives_the_same_bits(rng, shape, dtype):
    start, grad = rng.standard_normal((2, *shape)).astype(dtype)
    params = start.copy(), start.copy()
    for param, laid_out in zip(
        params, (grad, grad.swapaxes(-1, -2).copy().swapaxes(-1, -2)), strict=True
    ):
        optimizer = fo.Adam(param, 0.1, state_dtype="int8", clip_norm=np.inf)
        optimizer.step(laid_out)
        optimizer.step(laid_out)
        assert optimizer.grad_norm == pytest.approx(np.linalg.norm(grad.astype(float)), 1e-5)
    assert_array_equal(*params)


def test_8_bit_state_follows_the_order_in_memory_and_loads_in_another(device, rng):
    start, *grads = rng.standard_normal((4, 6, 3, 3, 20), np.float32)
    first = np.array(start).transpose(0, 3, 1, 2)
    packed, param = device.put(start), device.put(first)
    optimizers = [fo.SGD(each, 1.0, 0.9, state_dtype="int8") for each in (packed, param)]
    for grad in grads:
        optimizers[0].step(device.put(grad))
        optimizers[1].step(device.put(grad.transpose(0, 3, 1, 2)))
        param, saved = device.put(device.get(param).copy("C")), optimizers[1].state_dict()
        optimizers[1] = fo.SGD(param)
        optimizers[1].load_state_dict(saved)
    assert_allclose(device.get(param), device.get(packed).transpose(0, 3, 1, 2), atol=1e-6)
