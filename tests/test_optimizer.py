"""Structure, groups, rates, checkpoints and errors."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.reference import OPTIONS, Reference


def test_nested_structures_match_by_key():
    params = {"a": np.zeros(2), "deep": {"b": [np.zeros(1), np.zeros(1)]}, "c": [np.zeros(1)]}
    grads = {"c": None, "deep": {"b": (np.ones(1), None)}, "a": np.full(2, 2.0)}
    fo.SGD(params, lr=1).step(grads)
    assert [*params["a"], *np.concatenate(params["deep"]["b"]), *params["c"][0]] == [
        -2,
        -2,
        -1,
        0,
        0,
    ]


@pytest.mark.parametrize("nested", [False, True])
def test_groups_have_their_own_settings_slots_and_dtypes(device, rng, nested):
    starts = [rng.standard_normal(9).astype(dtype) for dtype in "fdf"]
    params = device.put_all(starts)
    special = {"weight_decay": 0, "lr": 0.5, "amsgrad": True, "betas": (0.1, 0.2)}
    optimizer = fo.AdamW([{"params": params[:2]}, {"params": params[2]} | special], lr=0.1)
    settings = [{"lr": 0.1}, {"lr": 0.1}, special]
    references = [Reference("AdamW", p, **s) for p, s in zip(starts, settings, strict=True)]
    for _ in range(3):
        grads = [rng.standard_normal(9).astype(start.dtype) for start in starts]
        flat = device.put_all(grads)
        optimizer.step([flat[:2], flat[2]] if nested else flat)
        for param, reference, grad in zip(params, references, grads, strict=True):
            reference.step(grad)
            assert_allclose(device.get(param), reference.p, atol=1e-6)


def test_a_parameter_with_no_gradient_is_untouched_and_counts_its_own_steps(device):
    params, grad = device.put_all([np.ones(3), np.ones(3)]), device.put(np.full(3, 7.0))
    optimizer, reference = fo.AdamW(params, lr=0.1), Reference("AdamW", np.ones(3), lr=0.1)
    for _ in range(2):
        optimizer.step([grad, None])
    optimizer.step([None, None])
    assert_array_equal(device.get(params[1]), 1)
    optimizer.step([grad, grad])
    reference.step(np.full(3, 7.0))
    assert_allclose(device.get(params[1]), reference.p, 1e-14)


def test_lr_reads_as_the_next_steps_rate(device):
    param, grad = device.put(np.zeros(1)), device.put(np.ones(1))
    optimizer = fo.SGD(param, lr=lambda steps: 2.0**-steps)
    for expected in (1, 0.5):
        assert optimizer.lr == expected
        optimizer.step(grad)
    optimizer.lr = 10
    optimizer.step(grad)
    assert device.get(param)[0] == -11.5


@pytest.mark.parametrize("name", OPTIONS)
def test_a_checkpoint_resumes_to_the_same_bits(device, rng, name):
    grads = [
        device.put_all([rng.standard_normal((4, 3)), rng.standard_normal(2)]) for _ in range(4)
    ]
    params = device.put_all([np.asfortranarray(rng.standard_normal((4, 3))), np.ones(2)])
    first = getattr(fo, name)(params, lr=0.3, **OPTIONS[name][-1])
    first.step(grads[0])
    first.step([grads[1][0], None])
    saved, twins = first.state_dict(), [device.put(device.get(p).copy("C")) for p in params]
    for grad in grads[2:]:
        first.step(grad)
    second = getattr(fo, name)(twins)
    second.load_state_dict(saved)
    for grad in grads[2:]:
        second.step(grad)
    for param, twin in zip(params, twins, strict=True):
        # LAMB sums its norms in the order of memory, which differs here.
        assert_allclose(device.get(param), device.get(twin), 1e-14 * (name == "LAMB"))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent(clone):
    optimizer = fo.Adam({"w": np.zeros(3)}, lr=fo.schedules.inverse_time(0.1))
    optimizer.step({"w": np.ones(3)})
    twin = clone(optimizer)
    for each in (optimizer, twin):
        each.step({"w": np.arange(3.0)})
    assert twin.params[0] is not optimizer.params[0]
    assert_array_equal(twin.params[0], optimizer.params[0])


def test_a_checkpoint_that_does_not_fit_changes_nothing():
    optimizer = fo.Adam([np.zeros(2), np.zeros(3)], lr=0.5)
    optimizer.step([np.ones(2), np.ones(3)])
    others = {
        r"shape \(4,\); expected \(3,\)": fo.Adam([np.zeros(2), np.zeros(4)]),
        "1 parameters, not 2": fo.Adam(np.zeros(2)),
        "saved by rmsprop": fo.RMSprop([np.zeros(2), np.zeros(3)]),
        "under a schedule": fo.Adam([np.zeros(2), np.zeros(3)], lr=lambda steps: 1.0),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(other.state_dict())
    assert (optimizer.lr, optimizer.steps) == (0.5, 1)
    assert_allclose(optimizer.state_dict()["groups"][0]["slots"]["m"][0], 0.1)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.ones(4, np.float32), ValueError, r"has shape \(4,\); expected \(3,\)"),
        (np.ones((3, 1), np.float32), ValueError, r"has shape \(3, 1\)"),
        (np.ones(3, np.float64), TypeError, "has dtype .*float64; expected float32"),
        (np.ones(3, np.int32), TypeError, "has dtype .*int32"),
        ("text", TypeError, "is a str, not an array"),
    ],
)
def test_a_bad_last_gradient_is_named_and_nothing_changes(device, bad, error, message):
    params = device.put_all([np.zeros(3, np.float32)] * 30)
    optimizer = fo.Adam(params)
    grads = device.put_all([np.ones(3, np.float32)] * 29)
    with pytest.raises(error, match=f"the gradient of parameter 29 {message}"):
        optimizer.step([*grads, bad if isinstance(bad, str) else device.put(bad)])
    assert not any(device.get(param).any() for param in params)
    assert optimizer.steps == optimizer.state_dict()["groups"][0]["steps"].sum() == 0


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"w": np.broadcast_to(0.0, 3)}, ValueError, "parameter 'w' is read-only"),
        ([np.zeros(1), np.zeros(3, int)], TypeError, "parameter 1 has dtype int64"),
        (np.zeros(3, ">f4"), TypeError, "has dtype >f4"),
        (np.zeros(3, complex), TypeError, "has dtype complex128"),
        ([1.0, 2.0], TypeError, "parameter 0 is a float, not an array"),
        (torch.zeros(3).to_sparse(), TypeError, "only dense tensors"),
        (torch.zeros(3, device="meta"), TypeError, "meta"),
        ([], ValueError, "no parameters"),
    ],
)
def test_bad_parameters(params, error, message):
    with pytest.raises(error, match=message):
        fo.Adam(params)


def test_a_parameter_that_changes_after_construction_is_caught():
    param = np.zeros(4)
    optimizer = fo.Adam(param)
    param.resize(400, refcheck=False)
    with pytest.raises(ValueError, match="state 'm' of parameter 0 has shape"):
        optimizer.step(np.ones(400))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("SGD", {"lr": -1}, r"lr must be in \[0, inf\), got -1"),
        ("SGD", {"lr": float("nan")}, "got nan"),
        ("Adam", {"betas": (0.9, 1.0)}, r"beta2 must be in \[0, 1\), got 1.0"),
        ("Adam", {"betas": 0.9}, "must be a pair"),
        ("Adam", {"weight_decay": -0.1}, "weight_decay must be in"),
        ("Adam", {"learning_rate": 0.1}, "no setting 'learning_rate'"),
        ("Adam", {"amsgrad": "no"}, "True or False"),
        ("Momentum", {"momentum": 1}, r"momentum must be in \[0, 1\)"),
        ("SGD", {"nesterov": True}, "nesterov requires"),
    ],
)
def test_bad_settings(name, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(fo, name)(np.zeros(1), **settings)


def test_bad_gradient_structures_and_schedules():
    param = np.zeros(2)
    with pytest.raises(ValueError, match="got 2 gradients for 1 parameters"):
        fo.SGD([param]).step([param, param])
    with pytest.raises(TypeError, match="must be a list"):
        fo.SGD([param]).step(param)
    with pytest.raises(ValueError, match=r"lack the keys \['a'\].*extra keys \['b'\]"):
        fo.SGD({"a": param}).step({"b": param})
    with pytest.raises(ValueError, match="schedule's lr after 0 steps"):
        fo.SGD(param, lr=lambda steps: -1.0).step(np.ones(2))
    assert not param.any()


def test_torch_parameters_are_followed_when_they_move_and_autograd_is_told():
    layer = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    optimizer = fo.SGD(layer.parameters(), lr=1, momentum=0.5)
    layer.weight.data = torch.zeros(4, 3, 2, 2)
    loss = layer.weight.square().sum()
    optimizer.step([torch.arange(48.0).reshape(4, 3, 2, 2), None])
    assert_array_equal(layer.weight.detach().flatten(), -np.arange(48))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_step_allocates_no_array():
    params = [np.zeros(100_000, np.float32) for _ in range(3)]
    grads, optimizer = [np.ones_like(p) for p in params], fo.Adam(params)
    optimizer.step(grads)
    tracemalloc.start()
    optimizer.step(grads)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192


def test_a_setting_cannot_be_assigned_to_no_effect():
    for name in ("momentum", "clip_norm"):
        with pytest.raises(AttributeError, match="only lr can be set"):
            setattr(fo.SGD(np.zeros(1)), name, 0.5)


def test_nothing_else_can_be_assigned_to_no_effect():
    optimizer = fo.Adam(np.zeros(2))
    with pytest.raises(AttributeError, match="rule is fixed"):
        optimizer.rule = fo.rules.sgd
    with pytest.raises(AttributeError):
        optimizer.groups[0].weight_decay = 0.1
    with pytest.raises(TypeError):
        optimizer.groups[0].settings["weight_decay"] = 0.1
    with pytest.raises(ValueError, match="steps must be at least 0"):
        optimizer.steps = -1
