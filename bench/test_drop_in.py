"""`fastopt.torch` in whole programs, and the other rules"""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import fastopt.torch as ft
from bench.peers import TorchStepper, check_agreement, compiled, make_arrays
from bench.process import python
from bench.race import BEST, OURS, Entry, gauge, race
from bench.shapes import MODELS

BLOCKS = MODELS["GPT-2 small"][2:38]  # three of its blocks: 21M parameters


class Trainer(Entry):
    """Whole steps of a copy of `net`. `make` gives its optimizers."""

    def __init__(self, net, make, batches):
        self.net, self.turn = copy.deepcopy(net), 0
        optimizers = make(self.net)

        def run():
            self.turn += 1
            self.net(*batches[self.turn % len(batches)]).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

        super().__init__(run)

    def weights(self):
        return [param.detach().numpy() for param in self.net.parameters()]


def sparse_steppers(name, height, rows, width, device="cpu"):
    torch.manual_seed(0)
    picks = [(torch.randint(height, (1, rows)), torch.rand(rows, width) + 0.1) for _ in range(16)]

    picks = [[array.to(device) for array in pick] for pick in picks]

    def stepper(module):
        table = torch.zeros(height, width, device=device)
        optimizer, turns = getattr(module, name)([table]), iter(range(10**9))

        def assign():
            table.grad = torch.sparse_coo_tensor(*picks[next(turns) % len(picks)], table.shape)

        entry = Entry(optimizer.step, assign)
        entry.weights = lambda: [table.cpu().numpy()]
        return entry

    entries = {OURS: stepper(ft), "torch": stepper(torch.optim)}
    check_agreement(entries)
    return entries


@pytest.mark.parametrize(("name", "target"), [("SparseAdam", 4), ("Adagrad", 3)])
@pytest.mark.parametrize(("rows", "width"), [(4096, 64), (53_248, 16)])
def test_sparse_step(benchmark, scale, name, target, rows, width):
    entries = sparse_steppers(name, height := scale(10**6), rows := scale(rows), width)
    race(benchmark, f"`{name}`, {rows:,} rows of {height:,} × {width}", entries, {BEST: target}, 32)


class Clicks(nn.Module):
    def __init__(self, height):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(height, 32, sparse=True) for _ in range(2))
        self.dense = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, *ids):
        return self.dense(torch.cat([t(i) for t, i in zip(self.tables, ids, strict=True)], 1))


@pytest.mark.whole_job(4)
def test_click_model(benchmark, scale):
    height, rows = scale(10**6), scale(4096)
    torch.manual_seed(0)
    net, batches = Clicks(height), torch.randint(height, (64, 2, rows))

    def torchs(net):
        dense = torch.optim.Adam(net.dense.parameters(), fused=True)
        return [torch.optim.SparseAdam(net.tables.parameters()), dense]

    def ours(net):
        groups = [{"params": net.tables.parameters(), "eps_uncorrected": True}]
        return [ft.Adam([*groups, {"params": net.dense.parameters()}])]

    entries = {OURS: Trainer(net, ours, batches), "torch": Trainer(net, torchs, batches)}
    check_agreement(entries, 1e-4)
    case = f"A whole torch step, two tables of {height:,} × 32, batch {rows:,}, Adam"
    race(benchmark, case, entries, {BEST: 2}, 32)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["NAdam", "RAdam", "Adamax", "Adadelta", "ASGD", "Rprop", "Adafactor"]
)
def test_rules(benchmark, scale, name):
    theirs, shapes = getattr(torch.optim, name), scale.shapes(BLOCKS)
    makers = {
        OURS: lambda p: getattr(ft, name)(p).step,
        "torch loop": lambda p: theirs(p, foreach=False).step,
        "torch foreach": lambda p: theirs(p, foreach=True).step,
    }
    targets = {"torch loop": 2, "torch foreach": 2}
    if scale.full:
        makers["torch.compile"] = lambda p: compiled(theirs(p).step)
        targets["torch.compile"] = 0.95
    arrays = make_arrays(shapes)
    entries = {key: TorchStepper(make, *arrays, True) for key, make in makers.items()}
    check_agreement(entries)
    size = sum(map(math.prod, shapes))
    race(benchmark, f"`{name}`, {size / 1e6:.0f}M parameters", entries, targets, 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LAMB", "ScheduleFreeAdamW"])
def test_rules_that_torch_lacks(benchmark, scale, name):
    arrays = make_arrays(scale.shapes(BLOCKS))
    entries = {
        OURS: TorchStepper(lambda p: getattr(ft, name)(p).step, *arrays, True),
        "torch's fused AdamW": TorchStepper(
            lambda p: torch.optim.AdamW(p, fused=True).step, *arrays, True
        ),
    }
    for entry in entries.values():
        entry.run()
    race(benchmark, f"`{name}`, the same parameters; the peer has another rule", entries, repeat=3)


@pytest.mark.slow
def test_muon(benchmark, scale):
    shapes, which = [shape for shape in BLOCKS if len(shape) == 2], "the same matrices"
    if torch.backends.cpu.get_cpu_capability() != "AVX512":  # torch would take minutes a step
        shapes, which = [(192, 768), (768, 192)], "two matrices of 192 × 768"
    params, _ = make_arrays(scale.shapes(shapes))
    grads = [np.random.default_rng(0).standard_normal(param.shape, "f") for param in params]
    modules = {OURS: ft, "torch": torch.optim}
    entries = {
        k: TorchStepper(lambda p, m=m: m.Muon(p).step, params, grads, True)
        for k, m in modules.items()
    }
    check_agreement(entries, 1e-4)
    race(benchmark, f"`Muon`, {which}", entries, {BEST: 1.2})


def in_hooks(net):
    """The recipe of torch's tutorial: an optimizer for each parameter."""
    for param in net.parameters():

        def step(_, optimizer=torch.optim.AdamW([param], 1e-5, fused=True)):  # noqa: B008
            optimizer.step()
            optimizer.zero_grad()

        param.register_post_accumulate_grad_hook(step)
    return []


@pytest.mark.slow
@pytest.mark.whole_job(5)
def test_step_in_backward(benchmark, scale):
    width, layers = 32 if scale.tiny else 768, []
    torch.manual_seed(0)
    for _ in range(12):
        layers += [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        layers.append(nn.LayerNorm(width))
    net, batches = nn.Sequential(*layers, nn.Linear(width, 1)), torch.randn(4, 1, 16, width)
    makers = {
        OURS: lambda net: [ft.AdamW(net.parameters(), 1e-5, step_in_backward=True)],
        "usual loop": lambda net: [torch.optim.AdamW(net.parameters(), 1e-5, fused=True)],
        "torch in hooks": in_hooks,
    }
    entries = {name: Trainer(net, make, batches) for name, make in makers.items()}
    check_agreement(entries)
    size = sum(param.numel() for param in net.parameters())
    case = f"A whole torch step inside backward, {size / 1e6:.0f}M parameters, batch 16"
    race(benchmark, case, entries, {"usual loop": 1.6, "torch in hooks": 1}, 3)


GPT2 = """
    import sys, torch, transformers, fastopt.torch

    def resident(field):
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith(field))

    def run(**config):
        net = transformers.GPT2LMHeadModel(transformers.GPT2Config(**config))
        if sys.argv[2] == "True":
            settings = {"state_dtype": "int8", "step_in_backward": True}
            step = fastopt.torch.AdamW(net.parameters(), **settings).step
        else:
            step = lambda: None
            for param in net.parameters():
                param.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None))
        for tokens in torch.randint(500, (3, 1, 8)):
            net(tokens, labels=tokens).loss.backward()
            step()
        return net.num_parameters()

    torch.set_default_dtype(torch.bfloat16)
    run(n_layer=1, vocab_size=500)  # loads the libraries and the kernels
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # resets the peak
    before = resident("VmRSS")
    count = run(**({} if sys.argv[1] == "True" else {"n_layer": 1, "vocab_size": 500}))
    print((resident("VmHWM") - before) / count)
"""


@pytest.mark.slow
def test_memory_in_backward(benchmark, scale):
    def peak(trains):
        # Otherwise the C library keeps freed memory, by an amount that varies from run to run.
        return float(python(GPT2, scale.full, trains, MALLOC_MMAP_THRESHOLD_=1 << 16))

    backward = peak(False) - 2  # with the gradients dropped as they come, less the weights
    case = (
        "Peak memory of GPT-2 in bfloat16 with int8 state, inside backward, beyond the "
        f"{backward:.2f} of activations and gradients"
    )
    gauge(benchmark, case, lambda: peak(True) - backward, "bytes a parameter", 4.5, 1)


@pytest.mark.parametrize(
    ("case", "shapes", "state_dtype", "target"),
    [
        ("int8 state and `channels_last`, ResNet-50", MODELS["ResNet-50"], "int8", 0.95),
        ("transposed gradients, 21M parameters", BLOCKS, None, 0.5),
    ],
    ids=["channels_last", "transposed"],
)
def test_layouts(benchmark, scale, case, shapes, state_dtype, target):
    arrays = make_arrays(scale.shapes(shapes))
    entries = {
        name: TorchStepper(lambda p: ft.AdamW(p, state_dtype=state_dtype).step, *arrays, True)
        for name in (OURS, "fastopt, packed")
    }
    ours = entries[OURS]
    for at, (param, grad) in enumerate(zip(ours.params, ours.grads, strict=True)):
        if param.ndim == 4:
            param.data, ours.grads[at] = (
                t.to(memory_format=torch.channels_last) for t in (param.data, grad)
            )
        elif param.ndim == 2 and not state_dtype:
            ours.grads[at] = grad.T.contiguous().T
    check_agreement(entries, 2e-3)
    race(benchmark, f"AdamW, {case}", entries, {BEST: target}, 3)
