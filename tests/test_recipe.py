"""Clipping, weight averaging and compact storage, for every rule."""

import math

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from fastopt.optim.transfer import copy
from tests.reference import OPTIONS, Reference


def bits(array):
    return array.view(f"u{array.itemsize}")


@pytest.mark.parametrize("name", OPTIONS)
def test_clipping_and_averaging_match_float64(device, rng, name):
    starts = [
        rng.standard_normal(shape).astype(d) for shape, d in ((37, "f"), ((3, 5), "d"), (0, "f"))
    ]
    params, settings = device.put_all(starts), {"lr": 0.01, "weight_decay": 0.1} | OPTIONS[name][-1]
    groups = [{"params": params[:1]}, {"params": params[1:]}]
    optimizer = getattr(fo, name)(groups, clip_norm=2.0, ema=0.9, **settings)
    references, averages = [Reference(name, start, **settings) for start in starts], [0, 0, 0]
    steps = 100
    for step in range(steps):
        size = 3 if step % 2 else 0.01
        grads = [np.asfortranarray(size * rng.standard_normal(s.shape), s.dtype) for s in starts]
        on_device = device.put_all(grads)
        optimizer.step(on_device)
        norm = math.sqrt(sum(np.square(grad, dtype=float).sum() for grad in grads))
        assert optimizer.grad_norm == pytest.approx(norm, 1e-6)
        for at, (reference, grad) in enumerate(zip(references, grads, strict=True)):
            assert_array_equal(device.get(on_device[at]), grad)
            reference.step(grad * min(2 / (norm + 1e-6), 1))
            averages[at] = 0.9 * averages[at] + 0.1 * reference.p
    before = [device.get(param) for param in params]
    with optimizer.averaged():
        for param, average in zip(params, averages, strict=True):
            assert_allclose(device.get(param), average / (1 - 0.9**steps), 2e-5, 2e-5)
    for param, reference, weights in zip(params, references, before, strict=True):
        assert_array_equal(device.get(param), weights)
        assert_allclose(weights, reference.p, 2e-5, 2e-5)


def test_clipping_matches_torch_over_many_blocks(device, rng):
    grad = rng.standard_normal(3_000_001, np.float32)
    param, tensor = device.put(np.zeros_like(grad)), torch.zeros(len(grad), dtype=torch.float64)
    tensor.grad = torch.tensor(grad, dtype=torch.float64)
    optimizer = fo.SGD(param, lr=1, clip_norm=5)
    optimizer.step(device.put(grad))
    assert optimizer.grad_norm == pytest.approx(
        torch.nn.utils.clip_grad_norm_(tensor, 5).item(), 1e-6
    )
    assert_allclose(device.get(param), -tensor.grad, 1e-6)


@pytest.mark.parametrize(
    ("dtype", "size"), [("f", 3e19), ("f", 3e38), (bfloat16, 2.0**127), ("d", 1e160), ("d", 1e305)]
)
@pytest.mark.parametrize("step", [1, 2])
def test_a_huge_finite_gradient_is_clipped_and_stepped(device, dtype, size, step):
    params = device.put_all([np.zeros(40_000, dtype), np.zeros(3, "f")])
    grad = device.put(np.full(40_000 * step, size, dtype))[::step]
    optimizer = fo.SGD(params, lr=1, clip_norm=100)
    optimizer.step([grad, device.put(np.ones(3, "f"))])
    assert (optimizer.skipped, optimizer.grad_norm) == (0, pytest.approx(200 * size, 1e-5))
    assert_allclose(device.get(params[0]).astype(float), -0.5, 0.01 if dtype is bfloat16 else 1e-5)


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Adagrad"])
@pytest.mark.parametrize(
    ("size", "eps"), [(1e-18, 0), (1e-19, 1e-30), (1.5e19, 1e-8), (3e19, 1e-8)]
)
def test_gradients_whose_squares_barely_fit_move_as_in_torch(device, name, size, eps):
    param, tensor = device.put(np.zeros(20_000, "f")), torch.zeros(20_000)
    tensor.grad = torch.full_like(tensor, size)
    getattr(fo, name)(param, eps=eps).step(device.put(tensor.grad.numpy()))
    getattr(torch.optim, name)([tensor], eps=eps).step()
    assert_allclose(device.get(param), tensor.numpy(), 1e-3)


@pytest.mark.parametrize("bare", [False, True])
def test_100_skips_in_a_row_raise_and_name_the_parameter(device, bare):
    params = {name: device.put(np.ones(9000, "f")) for name in "abc"}
    good = {name: device.put(np.ones(9000, "f")) for name in "abc"}
    bad = good | {"b": device.put(np.append(np.ones(8999), np.nan).astype("f"))}
    optimizer = fo.SGD(params, clip_norm=1.0)

    def steps(grads, count):
        for _ in range(count):
            if bare:
                fo.update(fo.rules.sgd, params, grads, {}, step=1, clip_norm=1.0)
            else:
                optimizer.step(grads)
            device.get(params["a"])

    steps(bad, 99)
    steps(good, 1)
    steps(bad, 99)
    with pytest.raises(FloatingPointError, match=r"100 steps in a row.*parameter 'b' is not"):
        steps(bad, 2)  # a GPU tells the host at the next step


def test_a_slow_average_reaches_the_weights():
    param, zero = np.float32([1, -300, 1e-3, 0.999] * 16), np.zeros(64, "f")
    optimizer, exact, target = fo.SGD(param, ema=0.9999), param.astype(float), param * 1.0004
    optimizer.step(zero)
    saved = optimizer.state_dict()
    saved["groups"][0]["steps"][:] = 10**6
    optimizer.load_state_dict(saved)
    param[:] = target
    for _ in range(30_000):
        optimizer.step(zero)
    with optimizer.averaged():
        assert_allclose(param, target + (exact - target) * 0.9999**30_000, 1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_norm_that_is_not_finite_skips_the_whole_step(device, bad):
    params = device.put_all([np.ones(3, "f"), np.ones(3)])
    optimizer = fo.AdamW(params, lr=0.5, weight_decay=0.5, clip_norm=math.inf, ema=0.5)
    assert (optimizer.skipped, optimizer.grad_norm) == (0, None)
    optimizer.step(device.put_all([np.ones(3, "f"), np.array([1, bad, 1])]))
    assert optimizer.skipped == 1
    assert not math.isfinite(optimizer.grad_norm)
    assert_array_equal([device.get(param) for param in params], 1)
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step(device.put_all([np.ones(3, "f"), np.ones(3)]))
    assert_allclose([device.get(param) for param in params], 0.25, 1e-6)
    assert optimizer.skipped == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, bfloat16])
def test_averaged_restores_every_bit_even_after_an_error(device, dtype):
    tiny = 1e-7 if dtype is np.float16 else 1e-310 if dtype is np.float64 else 1e-39
    params = device.put_all([np.array([1.5, -0.0, tiny, -np.inf], dtype), np.ones(2, dtype)])
    optimizer = fo.SGD(params, lr=1, ema=0.5)
    for _ in range(2):
        optimizer.step([device.put(np.array([1, 0, 0, 0], dtype)), None])
    before = device.get(params[0])
    with pytest.raises(RuntimeError, match="cannot step inside"), optimizer.averaged():
        assert_allclose(device.get(params[0])[[0, 3]].astype(float), [-1 / 6, -np.inf], 4e-3)
        assert_array_equal(device.get(params[1]), 1)  # it never moved, so it is its own average
        optimizer.step([None, None])
    assert_array_equal(bits(device.get(params[0])), bits(before))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_16_bit_formats_decode_and_round_like_numpy(device, rng, dtype):
    every = np.arange(0, 2**16, 1, dtype=np.uint16).view(dtype)
    wide = device.put(np.zeros(len(every), np.float32))
    copy([device.put(every)], [wide], from_slot=False)
    assert_array_equal(device.get(wide), every.astype(np.float32))
    values = np.concatenate([device.get(wide), np.float32([1e30, -1e30, 65519, 65520])])
    for nudge in (0x1000, 0x8000, rng.integers(0, 2**16, len(values), np.uint32)):  # ties, and any
        nudged, narrow = (
            (bits(values) ^ np.uint32(nudge)).view("f"),
            device.put(values.astype(dtype)),
        )
        if dtype is np.float16:  # subnormals round twice, which can matter within 2⁻³⁸ of a tie
            nudged = np.where(abs(nudged) < 2**-14, np.round(nudged * 2.0**37) / 2.0**37, nudged)
        nudged[np.isnan(nudged)] = np.nan
        copy([narrow], [device.put(nudged)], from_slot=True)
        assert_array_equal(device.get(narrow).astype("f"), nudged.astype(dtype).astype("f"))


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
@pytest.mark.parametrize(("stochastic", "mean"), [(True, 0.905), (False, 1)])
def test_small_updates_are_not_lost(dtype, stochastic, mean):
    param = np.ones(10_000, dtype)
    optimizer = fo.AdamW(param, lr=1e-3, weight_decay=0.1, stochastic_rounding=stochastic)
    for _ in range(1000):
        optimizer.step(np.zeros_like(param))
    assert param.astype(float).mean() == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("state_dtype", ["bfloat16", "int8"])
def test_slow_averages_do_not_freeze(state_dtype):
    param, v = np.zeros(10_000, np.float32), np.ones(10_000, np.float32)
    state = fo.init_state(fo.rules.adam, param, state_dtype=state_dtype)
    copy([v], [state["v"]], False, state_dtype, nonnegative=True)
    for step in range(1, 5001):
        fo.update(fo.rules.adam, param, np.zeros_like(v), state, step=step, state_dtype=state_dtype)
    copy([v], [state["v"]], True, state_dtype, nonnegative=True)
    assert v.mean() == pytest.approx(0.999**5000, rel=0.04)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("shape", [(1,), (15,), (33,), (7, 9), (0,)])
def test_8_bit_state_keeps_each_value_to_an_eighth(device, rng, shape, nonnegative):
    values = 2.0 ** rng.uniform(*((-15, 15) if nonnegative else (-7, 7)), shape) * 1e-9
    values = (values * rng.choice([0, 1, 1, 1 if nonnegative else -1], shape)).astype("f")
    source, target = device.put(np.asfortranarray(values)), device.put(np.ones(shape, "f"))
    slot = fo.init_state(fo.rules.momentum, source, state_dtype="int8")["v"]
    copy([source], [slot], False, "int8", nonnegative)
    copy([target], [slot], True, "int8", nonnegative)
    assert_allclose(device.get(target), values, rtol=1 / 8)


def test_a_second_moment_too_small_for_its_tile_never_becomes_zero():
    param, grad = np.zeros(16, np.float32), np.float32([1e6] + [1e-4] * 15)
    optimizer = fo.Adam(param, lr=1, eps=0, state_dtype="int8")
    for _ in range(20):
        optimizer.step(grad)
        grad[1:] = 0
    assert abs(param).max() < 30


@pytest.mark.parametrize("state_dtype", [None, "bfloat16", "int8"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16, np.float16])
def test_every_format_follows_float64_and_the_cpu(device, rng, dtype, state_dtype):
    base = rng.standard_normal((12, 7000)).astype(dtype)
    memory, twin = device.put(base), base.copy()
    views = [lambda a: a[:1], lambda a: a[1:3, 1::2], lambda a: a[3:6].T]
    options = {"lr": 0.05, "state_dtype": state_dtype}
    optimizer, on_cpu = (fo.AdamW([view(a) for view in views], **options) for a in (memory, twin))
    references = [Reference("AdamW", view(base), lr=0.05) for view in views]
    for _ in range(3):
        grads = [rng.standard_normal(r.p.shape).astype(dtype) for r in references]
        optimizer.step(device.put_all(grads))
        on_cpu.step(grads)
        for reference, grad in zip(references, grads, strict=True):
            reference.step(grad)
    result = device.get(memory)
    tolerance = {bfloat16: 0.025, np.float16: 0.003}.get(dtype, 1e-6)
    slack = {None: 0, "bfloat16": 0.002, "int8": 0.03}[state_dtype]
    for view, reference in zip(views, references, strict=True):
        error = view(result).astype(float) - reference.p
        assert (abs(error) <= tolerance * (0.5 + abs(reference.p)) + slack).all()
    # The noise is the same on every device; a GPU's fused multiply-adds may flip a rare rounding.
    assert np.isclose(result.astype(float), twin.astype(float), 1e-5, 1e-6).mean() > 0.99


@pytest.mark.parametrize("state_dtype", ["bfloat16", "int8"])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_rule_converges_with_compact_state(rng, name, state_dtype):
    target, scale = rng.standard_normal(500).astype("f"), rng.uniform(0.3, 1, 500).astype("f")
    rate = {"Adagrad": 5, "Adadelta": 1}.get(name, 0.1)
    param, lr = np.zeros(500, np.float32), fo.schedules.cosine(rate, 500)
    optimizer = getattr(fo, name)(
        param, lr, **OPTIONS[name][-1] | {"weight_decay": 0}, state_dtype=state_dtype
    )
    for _ in range(500):
        optimizer.step(scale * (param - target) + rng.normal(0, 0.01, 500).astype("f"))
    assert_allclose(param, target, atol=0.03)


def test_rounding_repeats_across_thread_counts_and_a_resume(rng):
    start, grad = (rng.standard_normal((2, 100_001)).astype(bfloat16) for _ in "ab")
    start[1], grad[1], results = start[0], grad[0], []
    for threads, resume in ((1, False), (3, False), (2, True)):
        fo.set_num_threads(threads)
        params = list(start.copy())
        optimizer = fo.AdamW(params, state_dtype="int8", clip_norm=1, ema=0.9)
        for step in range(6):
            if resume and step == 3:
                saved, optimizer = optimizer.state_dict(), fo.AdamW(params)
                optimizer.load_state_dict(saved)
            optimizer.step(list(grad))
        results.append(bits(np.array(params)))
    assert_array_equal(results[1:], [results[0]] * 2)
    assert (results[0][0] != results[0][1]).mean() > 0.1  # each tensor has its own noise


def test_adamw_fits_in_6_and_a_half_bytes():
    param = np.zeros(100_000, bfloat16)
    state = fo.init_state(fo.rules.adamw, param, state_dtype="int8")
    assert 2 * param.nbytes + sum(slot.nbytes for slot in state.values()) == 6.25 * param.size


def test_the_bare_kernel_clips(device):
    param, clip = device.put(np.zeros(2)), fo.Clip(1.0)
    fo.update(fo.rules.sgd, param, device.put(np.array([3.0, 4])), {}, step=1, lr=1, clip_norm=clip)
    assert_allclose([*device.get(param), clip.norm], [-0.6, -0.8, 5], 1e-6)


def test_fit_clips_averages_and_checkpoints(tmp_path):
    from tests.test_fit import flat, setup

    options = {"clip_norm": 0.01, "ema": 0.9, "state_dtype": "int8"}
    (model, optimizer, loader), (twin, twin_optimizer, twin_loader) = (
        setup(**options) for _ in "ab"
    )
    fo.fit(*setup(**options), checkpoint=tmp_path / "run")
    fo.fit(model, optimizer, loader, 2, checkpoint=tmp_path / "run")
    for xb, yb in [*twin_loader, *twin_loader]:
        twin_optimizer.step(twin.loss_and_grad(xb, yb)[1])
    with optimizer.averaged(), twin_optimizer.averaged():
        assert_array_equal(flat(model), flat(twin))
    assert_array_equal(flat(model), flat(twin))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_norm": 0}, "pass None"),
        ({"clip_norm": -1}, "clip_norm must be in"),
        ({"ema": 1}, r"ema must be in \[0, 1\)"),
        ({"state_dtype": "float16"}, "state_dtype must be one of"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fo.Adam(np.zeros(1), **options)
