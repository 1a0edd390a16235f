"""Every rule and option, element by element, against float64 and against torch."""

import inspect

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.reference import CASES, ELEMENTWISE, OPTIONS, Reference, case_id

TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}


def peer_of(name, tensors, settings):
    """Torch's Muon takes no vector, and its Rprop no decay."""
    if hasattr(torch.optim, name) and name != "Muon":
        kind = getattr(torch.optim, name)
        known = settings.keys() <= inspect.signature(kind).parameters.keys()
        return kind(tensors, **settings) if known else None


def test_every_optimizer_has_a_reference():
    classes = [getattr(fo, name) for name in fo.__all__]
    named = {c.__name__ for c in classes if inspect.isclass(c) and issubclass(c, fo.Optimizer)}
    assert named - {"Optimizer"} == set(OPTIONS)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("name", "settings"), CASES, ids=case_id)
def test_100_steps_match_float64_and_torch(device, rng, name, settings, dtype):
    start = rng.standard_normal(67).astype(dtype)
    param, reference = device.put(start), Reference(name, start, **settings)
    optimizer = getattr(fo, name)(param, **settings)
    tensor = torch.tensor(start)
    peer = peer_of(name, [tensor], settings)
    # Torch keeps the numbers that these carry from step to step in float32.
    against_torch = max(TOLERANCE[dtype], 1e-6 if name in ("NAdam", "ASGD") else 0)
    for _ in range(100):
        grad = (rng.standard_normal(67) + 0.2).astype(dtype)
        optimizer.step(device.put(grad))
        reference.step(grad)
        assert_allclose(device.get(param), reference.p, *[TOLERANCE[dtype]] * 2)
        if peer:
            tensor.grad = torch.tensor(grad)
            peer.step()
            assert_allclose(device.get(param), tensor.numpy(), against_torch, against_torch)


@pytest.mark.parametrize("name", [name for name in OPTIONS if hasattr(torch.optim, name)])
def test_argument_names_order_and_defaults_are_torchs(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (fo, torch.optim))
    named = [(p.name, p.default) for p in ours.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert named == [(p.name, p.default) for p in theirs.values() if p.name in ours]


def test_momentum_is_not_dampened_sgd():
    a, b, grad = np.zeros(1), np.zeros(1), np.ones(1)
    fo.Momentum(a, lr=1).step(grad)
    fo.SGD(b, lr=1, momentum=0.9, dampening=0.9).step(grad)
    assert_allclose([a[0], b[0]], [-0.1, -1])


@given(
    case=st.sampled_from(CASES),
    sizes=st.lists(st.integers(0, 20_000), min_size=1, max_size=5),
    seed=st.integers(0, 999),
)
def test_ragged_lists_with_gaps_match_float64(case, sizes, seed):
    (name, settings), rng = case, np.random.default_rng(seed)
    params = [rng.standard_normal(size) for size in sizes]
    references = [Reference(name, param, **settings) for param in params]
    optimizer = getattr(fo, name)(params, **settings)
    for _ in range(4):
        grads = [rng.standard_normal(size) if rng.random() < 0.7 else None for size in sizes]
        optimizer.step(grads)
        for param, reference, grad in zip(params, references, grads, strict=True):
            reference.step(grad)
            assert_allclose(param, reference.p, 1e-10, 1e-10)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_nan_gradient_shows_in_its_own_element_only(device, name):
    param = device.put(np.ones(40, np.float32))
    grad = np.ones(40, np.float32)
    grad[17] = np.nan
    getattr(fo, name)(param).step(device.put(grad))
    assert_array_equal(np.isnan(device.get(param)), np.isnan(grad))


def test_an_infinite_parameter_stays_infinite(device):
    param = device.put(np.float32([-np.inf, 1]))
    fo.Adam(param).step(device.put(np.float32([0, 0])))
    assert_array_equal(device.get(param), [-np.inf, 1])


def test_centered_variance_does_not_round_below_zero():
    param, grad = np.zeros(500, np.float32), np.linspace(0.1, 9, 500, dtype=np.float32)
    optimizer = fo.RMSprop(param, alpha=0.5, centered=True)
    for _ in range(100):
        optimizer.step(grad)
    assert np.isfinite(param).all()


def test_a_rule_runs_in_plain_python_and_in_a_users_numba_loop():
    coefficients, apply = fo.rules.adam.coefficients, fo.rules.adam.apply

    def minimise_square(x):
        state = (0.0, 0.0, 0.0)
        for step in range(1, 21):
            x, (m, v, _) = apply(x, 2 * x, state, coefficients(step, 0.1))
            state = (m, v, 0.0)
        return x

    reference = Reference("Adam", 3.0, lr=0.1)
    for _ in range(20):
        reference.step(2 * reference.p)
    assert_allclose([minimise_square(3.0), numba.njit(minimise_square)(3.0)], reference.p, 1e-12)


def sign_coefficients(step, lr=0.1, beta: fo.rules.BelowOne = 0.5):
    return lr, beta, 1 - beta


def sign_apply(p, g, state, c):
    lr, beta, weight = c
    m = beta * state[0] + weight * g
    return (p - lr if m > 0 else p + lr), (m,)


def test_a_users_own_rule(device):
    rule = fo.rules.Rule("sign", sign_coefficients, sign_apply, (fo.rules.Slot("m"),))
    param = device.put(np.zeros(2, np.float32))
    optimizer = fo.Optimizer(rule, param, lr=1.0, beta=0.9)
    for grad in ([5, -5], [-1, 9]):
        optimizer.step(device.put(np.float32(grad)))
    assert_array_equal(device.get(param), [-2, 0])
    with pytest.raises(ValueError, match=r"beta must be in \[0, 1\), got 1"):
        fo.Optimizer(rule, param, beta=1)
