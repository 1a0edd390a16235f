"""`fo.update`, on state that the caller owns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.reference import CASES, Reference, case_id


@pytest.mark.parametrize(("name", "settings"), CASES[1::2], ids=case_id)
def test_matches_float64(device, rng, name, settings):
    start = rng.standard_normal(21)
    params = {"w": device.put(start)}
    rule = getattr(fo, name)(params).rule
    state = fo.init_state(rule, params, **settings)
    for slot in state.keys() - {"carried"}:
        state[slot]["w"] = (
            state[slot]["w"] if state[slot]["w"] is None else device.put(np.zeros(21))
        )
    reference = Reference(name, start, **settings)
    for step in range(1, 4):
        grad = rng.standard_normal(21)
        fo.update(rule, params, {"w": device.put(grad)}, state, step=step, **settings)
        reference.step(grad)
    assert_allclose(device.get(params["w"]), reference.p, 1e-12)
    for slot in state.keys() & reference.state.keys():
        assert_allclose(device.get(state[slot]["w"]), reference.state[slot], 1e-12)


def test_a_step_number_for_each_parameter(device):
    params, v, grads = (device.put_all([np.full(1, x)] * 2) for x in (0.0, 0.0, 1.0))
    fo.update(fo.rules.sgd, params, grads, {"v": v}, step=[1, 2], lr=1, momentum=0.9, dampening=0.5)
    assert [device.get(param)[0] for param in params] == [-1, -0.5]


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dlpack_array():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(ValueError, match="read-only"):
        fo.SGD(jnp.zeros(3))
    param, v = np.zeros(6, np.float32), np.zeros(3, np.float32)
    fo.update(fo.rules.momentum, Foreign(param[::2]), jnp.ones(3), {"v": Foreign(v)}, step=1, lr=10)
    assert_allclose(param, [-1, 0] * 3, 1e-6)
    assert_allclose(v, 0.1)


def test_bad_calls_change_nothing():
    p, g, m, v = np.zeros(3), np.ones(3), np.zeros(3), np.zeros(3)
    calls = {
        r"needs a dict of the state \['m', 'v'\], got \['m'\]": ({"m": m}, {}),
        "'v_max'": ({"m": m, "v": v}, {"amsgrad": True}),
        "state 'v' of parameter 0 shares memory with state 'm'": ({"m": m, "v": m}, {}),
        "state 'v' of parameter 0 has shape": ({"m": m, "v": v[:2]}, {}),
        "step must be at least 1, got 0": ({"m": m, "v": v}, {"step": 0}),
        "on the CPU": ({"m": m, "v": v}, {"stream": 0}),
    }
    for message, (state, options) in calls.items():
        with pytest.raises(ValueError, match=message):
            fo.update(fo.rules.adam, p, g, state, **{"step": 1} | options)
    assert_array_equal([p, m, v], 0)
