"""On a GPU"""

import math

import pytest
import torch

import fastopt as fo
import fastopt.torch as ft
from bench.peers import TorchStepper, check_agreement, compiled, make_arrays
from bench.race import BEST, LIMIT, OURS, Entry, race
from bench.shapes import MODELS
from bench.test_drop_in import sparse_steppers
from bench.test_torch import fused, three_passes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPT2, STEPS = MODELS["GPT-2 small"], 20


def synchronised(entry):
    """Wall time of a run of calls, until the device has finished them."""

    def run():
        for _ in range(STEPS):
            entry.run()
        torch.cuda.synchronize()

    return Entry(run, torch.cuda.synchronize, STEPS)


def run(benchmark, case, shapes, makers, targets, traffic=0, dtype=None, tolerance=1e-5):
    arrays = make_arrays(shapes)
    entries = {
        name: TorchStepper(make, *arrays, False, dtype, "cuda") for name, make in makers.items()
    }
    check_agreement(entries, tolerance)
    if traffic:  # a copy that moves as many bytes
        a, b = torch.zeros(2, sum(map(math.prod, shapes)) * traffic // 8, device="cuda")
        entries[LIMIT] = Entry(lambda: a.copy_(b))
    entries = {name: synchronised(entry) for name, entry in entries.items()}
    race(benchmark, f"{case}, {torch.cuda.get_device_name()}", entries, targets)


def bare_adam(params):
    optimizer, grads = fo.Adam(params), [param.grad for param in params]
    return lambda: optimizer.step(grads)


@pytest.mark.parametrize(
    ("case", "shapes", "targets", "traffic"),
    [
        ("200,000,000", [(200_000_000,)], {BEST: 1, LIMIT: 0.9}, 28),
        ("200 tensors of 1,000", [(1000,)] * 200, {BEST: 2}, 0),
    ],
    ids=["large", "small"],
)
def test_adam(benchmark, scale, case, shapes, targets, traffic):
    makers = {OURS: bare_adam, "torch fused": lambda p: torch.optim.Adam(p, fused=True).step}
    run(benchmark, f"Adam, {case}", scale.shapes(shapes), makers, targets, traffic)


def test_rmsprop(benchmark, scale):
    makers = {
        OURS: lambda p: ft.RMSprop(p).step,
        "torch foreach": lambda p: torch.optim.RMSprop(p, foreach=True).step,
        "torch.compile": lambda p: compiled(torch.optim.RMSprop(p).step),
    }
    targets = {"torch foreach": 2, "torch.compile": 1}
    run(benchmark, "RMSprop, GPT-2 small", scale.shapes(GPT2), makers, targets, 20)


@pytest.mark.parametrize(
    ("case", "options", "peer", "dtype"),
    [
        ("Clip + AdamW + average", {"clip_norm": 1, "ema": 0.999}, three_passes, None),
        ("AdamW, bfloat16 state", {"state_dtype": "bfloat16"}, fused, None),
        ("AdamW, int8 state", {"state_dtype": "int8"}, fused, None),
        ("AdamW, bfloat16 weights, int8 state", {"state_dtype": "int8"}, fused, torch.bfloat16),
    ],
    ids=["recipe", "bfloat16", "int8", "smallest"],
)
def test_recipe_and_formats(benchmark, scale, case, options, peer, dtype):
    makers = {OURS: lambda p: ft.AdamW(p, **options).step, "torch fused": peer}
    run(benchmark, f"{case}, GPT-2 small", scale.shapes(GPT2), makers, {BEST: 1.5}, 0, dtype, 0.012)


@pytest.mark.parametrize("name", ["NAdam", "RAdam", "Adamax", "Adadelta", "ASGD", "Rprop"])
def test_element_wise_rules(benchmark, scale, name):
    theirs = getattr(torch.optim, name)
    makers = {
        OURS: lambda p: getattr(ft, name)(p).step,
        "torch foreach": lambda p: theirs(p, foreach=True).step,
        "torch.compile": lambda p: compiled(theirs(p).step),
    }
    targets, traffic = {"torch foreach": 2, "torch.compile": 0.95, LIMIT: 0.9}, 28
    traffic -= 8 * (name == "ASGD")  # it has one slot
    run(benchmark, f"{name}, GPT-2 small", scale.shapes(GPT2), makers, targets, traffic)


@pytest.mark.parametrize(("name", "target"), [("Adafactor", 2), ("Muon", 1)])
def test_rules_with_phases(benchmark, scale, name, target):
    matrices = [shape for shape in scale.shapes(GPT2[2:]) if len(shape) == 2]
    makers = {OURS: ft, "torch": torch.optim}
    makers = {who: lambda p, m=module: getattr(m, name)(p).step for who, module in makers.items()}
    run(benchmark, f"{name}, GPT-2's matrices", matrices, makers, {BEST: target}, tolerance=1e-3)


@pytest.mark.parametrize("name", ["SparseAdam", "Adagrad"])
@pytest.mark.parametrize(("rows", "width"), [(4096, 64), (53_248, 16)])
def test_rows(benchmark, scale, name, rows, width):
    height, rows = scale(10**6), scale(rows)
    entries = sparse_steppers(name, height, rows, width, "cuda")
    entries = {who: synchronised(entry) for who, entry in entries.items()}
    case = f"`{name}`, {rows:,} rows of {height:,} × {width}, {torch.cuda.get_device_name()}"
    race(benchmark, case, entries, {BEST: 2})


def test_loader(benchmark, folder):
    data = fo.Dataset.open(folder)
    loader, tensors = ft.Loader(data, device="cuda"), list(map(torch.from_numpy, data[:]))

    def peer():
        for rows in torch.randperm(len(data)).split(1000):
            yield [tensor.index_select(0, rows).to("cuda") for tensor in tensors]

    def epoch(batches):
        for _ in batches:
            pass
        torch.cuda.synchronize()

    assert sum(y.sum().item() for _, y in loader) == sum(y.sum().item() for _, y in peer())
    entries = {OURS: lambda: epoch(loader), "`index_select` + `to`": lambda: epoch(peer())}
    race(
        benchmark, f"Loader, {len(data):,} × 32, {torch.cuda.get_device_name()}", entries, {BEST: 3}
    )
