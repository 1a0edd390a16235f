"""`fastopt.torch`, with fresh gradient tensors at each step"""

import math

import pytest
import torch

import fastopt.torch as ft
from bench import limits
from bench.peers import (
    TorchStepper,
    check_agreement,
    compiled,
    deepspeed_adamw,
    has_deepspeed,
    make_arrays,
)
from bench.race import BEST, LIMIT, OURS, race
from bench.shapes import MODELS

models = pytest.mark.parametrize(
    "model", ["ResNet-50", pytest.param("GPT-2 small", marks=pytest.mark.slow)]
)


def fused(params):
    return torch.optim.AdamW(params, fused=True).step


def three_passes(params):
    step, averages = fused(params), [param.detach().clone() for param in params]

    @torch.no_grad()
    def run():
        torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        step()
        torch._foreach_lerp_(averages, params, 0.001)

    return run


def run(benchmark, case, shapes, makers, targets, limit=None, dtype=None, tolerance=1e-5):
    arrays, size = make_arrays(shapes), sum(map(math.prod, shapes))
    entries = {name: TorchStepper(make, *arrays, True, dtype) for name, make in makers.items()}
    del arrays
    check_agreement(entries, tolerance)
    if limit:
        entries[LIMIT] = limits.memory(int(size * limit[0]), *limit[1:])
    race(
        benchmark,
        case,
        entries,
        targets,
        3 if size > 10**7 else 60,
        rounds=5 if size > 10**8 else 7,
    )


@pytest.mark.parametrize(
    ("case", "shapes", "target"),
    [
        ("200 tensors of 1,000", [(1000,)] * 200, 4),
        ("a 6-tensor MLP", [(64, 32), (64,), (32, 64), (32,), (1, 32), (1,)], 3),
        ("a 784-512-512-10 MLP", [(512, 784), (512,), (512, 512), (512,), (10, 512), (10,)], None),
    ],
    ids=["200", "small MLP", "large MLP"],
)
def test_small(benchmark, scale, case, shapes, target):
    makers = {OURS: lambda p: ft.AdamW(p).step, "torch fused": fused}
    run(benchmark, f"AdamW, {case}", scale.shapes(shapes), makers, target and {BEST: target})


@models
def test_adamw(benchmark, scale, model):
    makers = {OURS: lambda p: ft.AdamW(p).step, "torch fused": fused}
    if scale.full and has_deepspeed():
        makers["DeepSpeed"] = deepspeed_adamw
    run(
        benchmark,
        f"AdamW, {model}",
        scale.shapes(MODELS[model]),
        makers,
        {BEST: 1, LIMIT: 0.9},
        (1, 3),
    )


@models
def test_recipe(benchmark, scale, model):
    makers = {OURS: lambda p: ft.AdamW(p, clip_norm=1, ema=0.999).step, "torch fused": three_passes}
    shapes = scale.shapes(MODELS[model])
    run(benchmark, f"Clip + AdamW + average, {model}", shapes, makers, {LIMIT: 0.9}, (1, 4, True))


@pytest.mark.slow
@models
def test_rmsprop(benchmark, scale, model):
    makers = {
        OURS: lambda p: ft.RMSprop(p).step,
        "torch eager": lambda p: torch.optim.RMSprop(p).step,
    }
    targets = {"torch eager": 5, LIMIT: 0.9}
    if scale.full:
        makers["torch.compile"] = lambda p: compiled(torch.optim.RMSprop(p).step)
        targets["torch.compile"] = 1
    run(benchmark, f"RMSprop, {model}", scale.shapes(MODELS[model]), makers, targets, (1, 2))


@models
def test_all_bfloat16(benchmark, scale, model):
    makers = {OURS: lambda p: ft.AdamW(p, state_dtype="bfloat16").step, "torch fused": fused}
    case, shapes = f"AdamW, bfloat16 weights and state, {model}", scale.shapes(MODELS[model])
    run(benchmark, case, shapes, makers, {BEST: 2}, (0.5, 3), torch.bfloat16, 0.012)


@models
def test_bfloat16_state(benchmark, scale, model):
    makers = {OURS: lambda p: ft.AdamW(p, state_dtype="bfloat16").step, "torch fused": fused}
    case, shapes = f"AdamW, bfloat16 state, {model}", scale.shapes(MODELS[model])
    run(benchmark, case, shapes, makers, {LIMIT: 0.9}, (1, 2), tolerance=1e-4)


@models
def test_int8_state(benchmark, scale, model):
    makers = {OURS: lambda p: ft.AdamW(p, state_dtype="int8").step, "torch fused": fused}
    targets = {"torch fused": 1}
    if scale.full:
        from torchao.optim import AdamW8bit

        torch._dynamo.reset()
        makers["torchao 8-bit"], targets["torchao 8-bit"] = lambda p: AdamW8bit(p).step, 2
    run(
        benchmark,
        f"AdamW, int8 state, {model}",
        scale.shapes(MODELS[model]),
        makers,
        targets,
        tolerance=2e-3,
    )
