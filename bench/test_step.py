"""Optimizer steps on NumPy arrays"""

import itertools
import math
import subprocess
import sys

import numpy as np
import optax
import pytest
import torch

import fastopt as fo
from bench import limits
from bench.jax_peers import JaxStepper
from bench.peers import TorchStepper, check_agreement, compiled, make_arrays
from bench.race import BEST, LIMIT, OURS, Entry, race, repeats_for

slow = pytest.mark.slow

# fastopt's class and options, then the same in torch and in Optax.
RULES = {
    "SGD": ("SGD", {}, {}, lambda lr: optax.sgd(lr)),
    "SGD with momentum": (
        "SGD",
        {"momentum": 0.9},
        {"momentum": 0.9},
        lambda lr: optax.sgd(lr, 0.9),
    ),
    "Momentum": (
        "Momentum",
        {},
        None,
        lambda lr: optax.chain(optax.ema(0.9, debias=False), optax.scale(-lr)),
    ),
    "Adagrad": ("Adagrad", {}, {}, lambda lr: optax.adagrad(lr, 0.0, 1e-20)),
    "Lion": ("Lion", {}, None, lambda lr: optax.lion(lr, weight_decay=0)),
    "RMSprop": ("RMSprop", {}, {}, lambda lr: optax.rmsprop(lr, 0.99, eps_in_sqrt=False)),
    "Adam": ("Adam", {}, {}, optax.adam),
    "AdamW": ("AdamW", {}, {}, lambda lr: optax.adamw(lr, weight_decay=0.01)),
}


def contenders(rule, shapes, scale, dtype=np.float32, with_optax=True):
    name, options, in_torch, in_optax = RULES[rule]
    params, grads = make_arrays(shapes, dtype)
    own = [param.copy() for param in params]
    optimizer = getattr(fo, name)(own, 1e-3, **options)
    entries = {OURS: Entry(lambda: optimizer.step(grads))}
    entries[OURS].weights = lambda: own
    if name == "RMSprop":
        mode, wrap = ("torch.compile", compiled) if scale.full else ("torch", lambda step: step)
        entries[mode] = TorchStepper(
            lambda p: wrap(torch.optim.RMSprop(p, 1e-3).step), params, grads
        )
    elif in_torch is not None:
        kind = getattr(torch.optim, name)
        entries["torch fused"] = TorchStepper(
            lambda p: kind(p, 1e-3, fused=True, **in_torch).step, params, grads
        )
    if with_optax:
        entries["Optax"] = JaxStepper(in_optax(1e-3), params, grads)
    check_agreement(entries)
    return entries, 1 + len(optimizer.groups[0].variant.slots)


@pytest.mark.parametrize(
    ("size", "target"),
    [(10**3, 3), (10**4, None), (10**5, 3), (10**6, 1.5), pytest.param(10**7, None, marks=slow)],
)
def test_adam(benchmark, scale, size, target):
    entries, _ = contenders("Adam", [(size := scale(size),)], scale)
    targets = {BEST: target} if target else {}
    race(
        benchmark,
        f"Adam, {size:,}",
        entries,
        targets,
        repeats_for(size),
        elements=size,
        chart="size",
    )


@pytest.mark.parametrize("rule", [r if r == "Adam" else pytest.param(r, marks=slow) for r in RULES])
def test_every_rule_past_cache(benchmark, scale, rule):
    entries, written = contenders(rule, [(size := scale(50_000_000),)], scale)
    entries[LIMIT] = limits.memory(size, written)
    chart = {"chart": "size"} if rule == "Adam" else {}
    race(benchmark, f"{rule}, {size:,}", entries, {BEST: 1, LIMIT: 0.9}, 5, elements=size, **chart)


@pytest.mark.parametrize("tensors", [1, 200])
def test_bare_kernel(benchmark, scale, tensors):
    shapes = scale.shapes([(1000,)] * tensors)
    entries, _ = contenders("Adam", shapes, scale, with_optax=tensors == 1)
    params, grads = make_arrays(shapes)
    state, steps = fo.init_state(fo.rules.adam, params), itertools.count(1)
    entries[OURS] = lambda: fo.update(
        fo.rules.adam, params, grads, state, step=next(steps), lr=1e-3
    )
    race(benchmark, f"`fo.update`, Adam, {tensors} × 1,000", entries, repeat=100)


@slow
@pytest.mark.parametrize(
    ("case", "shapes", "dtype"),
    [
        ("odd lengths", [(n * n * 37 + 1,) for n in range(1, 50)], np.float32),
        ("5,000 tiny tensors", [(1 + n % 40,) for n in range(5000)], np.float32),
        ("one huge and 300 tiny", [(20_000_003,)] + [(77,)] * 300, np.float32),
        ("float64, 300,000", [(300_000,)], np.float64),
        ("float64, 20,000,000", [(20_000_000,)], np.float64),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_shapes(benchmark, scale, case, shapes, dtype):
    shapes = scale.shapes(shapes)
    entries, _ = contenders("Adam", shapes, scale, dtype, with_optax=len(shapes) < 1000)
    race(
        benchmark,
        f"Adam, {case}",
        entries,
        repeat=min(repeats_for(sum(map(math.prod, shapes))), 20),
    )


@slow
@pytest.mark.parametrize("layout", ["every other column", "transposed gradient"])
def test_strided(benchmark, scale, layout):
    (side,), entries = scale.shapes([(2048,)])[0], {}
    for name in (OURS, "torch foreach"):  # torch's fused kernel needs matching, dense layouts
        (param,), (grad,) = (map(torch.from_numpy, a) for a in make_arrays([(side, side)]))
        param, grad = (param, grad.T) if "gradient" in layout else (param[:, ::2], grad[:, ::2])
        if name == OURS:
            entries[name] = Entry(lambda o=fo.Adam(param), g=grad: o.step(g))  # noqa: B008
        else:
            param.grad = grad
            entries[name] = Entry(torch.optim.Adam([param], foreach=True).step)
        entries[name].weights = lambda p=param: [p.numpy()]
    check_agreement(entries)
    race(benchmark, f"Adam, {side} × {side}, {layout}", entries, repeat=5)


@slow
@pytest.mark.parametrize("size", [10**6, 2 * 10**7])
@pytest.mark.parametrize(
    "threads", sorted({1, fo.get_num_threads() // 2 or 1, fo.get_num_threads()})
)
def test_threads(benchmark, scale, size, threads, request):
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    fo.set_num_threads(threads)
    torch.set_num_threads(threads)
    entries, _ = contenders("Adam", [(size := scale(size),)], scale, with_optax=False)
    notes = {"elements": size, "threads": threads, "chart": "threads"}
    race(
        benchmark, f"Adam, {size:,}, threads: {threads}", entries, None, repeats_for(size), **notes
    )


@slow
def test_beside_a_busy_core(benchmark, scale):
    entries, _ = contenders("Adam", [(size := scale(10**6),)], scale)
    for entry in entries.values():  # timed in runs, because a median would hide the stalls
        entry.run, entry.share = lambda step=entry.run: [step() for _ in range(50)], 50
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            race(benchmark, f"Adam, {size:,}, beside a busy core", entries)
        finally:
            busy.kill()


def test_decayed_state(benchmark, scale):
    (param,), (grad,) = make_arrays([(size := scale(10**5),)])
    decayed, fresh, zeros = fo.Adam(param), fo.Adam(param.copy()), np.zeros_like(grad)
    for step in range(2001):
        decayed.step(zeros if step else grad)
    entries = {OURS: lambda: decayed.step(zeros), LIMIT: lambda: fresh.step(grad)}
    race(
        benchmark,
        f"Adam, {size:,}, after 2,000 zero gradients (limit: a usual step)",
        entries,
        {LIMIT: 0.9},
        100,
    )
