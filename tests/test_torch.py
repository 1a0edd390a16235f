import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

import fastopt as fo
import fastopt.torch as ft
from tests.reference import CASES, OPTIONS, Reference, case_id

SHARED = [name for name in OPTIONS if hasattr(torch.optim, name) and name != "Muon"]


def make_net(dtype=torch.float64):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)
    return nn.Sequential(*layers).to(dtype, memory_format=torch.channels_last)


def loss_of(net, step):
    x = torch.randn(8, 2, 3, 3, generator=torch.Generator().manual_seed(step))
    return (net(x.to(next(net.parameters()).dtype)) - 1).square().mean()


def train(net, optimizer, steps, after=lambda: None):
    for step in steps:
        optimizer.zero_grad()
        loss_of(net, step).backward()
        optimizer.step()
        after()
    return list(net.parameters())


def pair(name, **settings):
    nets = make_net(), make_net()
    kinds = getattr(ft, name), getattr(torch.optim, name)
    return [
        (net, kind(net.parameters(), **settings)) for net, kind in zip(nets, kinds, strict=True)
    ]


@pytest.mark.parametrize(("name", "settings"), CASES, ids=case_id)
def test_every_option_matches_float64(rng, name, settings):
    params = [nn.Parameter(torch.tensor(rng.standard_normal(n))) for n in (5, 40)]
    references = [Reference(name, param.detach().numpy(), **settings) for param in params]
    optimizer = getattr(ft, name)(params, **settings)
    for step in range(10):
        for index, (param, reference) in enumerate(zip(params, references, strict=True)):
            grad = None if index == 0 and step in (0, 1, 5) else rng.standard_normal(param.shape)
            param.grad = grad if grad is None else torch.tensor(grad)
            reference.step(grad)
        optimizer.step()
    assert_close(params, [torch.tensor(r.p) for r in references], rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", SHARED)
def test_defaults_errors_and_type_are_torchs(name):
    (_, ours), (_, theirs) = pair(name)
    assert isinstance(ours, type(theirs))
    assert ours.defaults.items() >= theirs.defaults.items()
    with pytest.raises(ValueError, match=r"earning rate.*: -1"):
        getattr(ft, name)(make_net().parameters(), -1)
    with pytest.raises(ValueError, match="empty parameter list"):
        getattr(ft, name)([])


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize("order", [(ft, torch.optim, ft), (torch.optim, ft, torch.optim)])
def test_checkpoints_pass_both_ways(name, order):
    settings = {"lr": 0.01} | OPTIONS[name][2 if name == "SGD" else -1]
    expected, net, saved = train(*pair(name, **settings)[1], range(9)), make_net(), None
    for leg, module in enumerate(order):
        optimizer = getattr(module, name)(net.parameters(), **({} if saved else settings))
        if saved:
            optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
        train(net, optimizer, range(3 * leg, 3 * leg + 3))
        torch.save(optimizer.state_dict(), saved := io.BytesIO())
    assert_close(list(net.parameters()), expected)


@pytest.mark.parametrize("state_dtype", [None, torch.bfloat16, "int8"])
@pytest.mark.parametrize("clone", ["state_dict", "deepcopy", "pickle"])
def test_bfloat16_training_resumes_to_the_same_bits(state_dtype, clone):
    net = make_net(torch.bfloat16)
    optimizer = ft.AdamW(net.parameters(), 0.01, state_dtype=state_dtype, ema=0.9, clip_norm=0.5)
    train(net, optimizer, range(4))
    if clone == "state_dict":
        twin = copy.deepcopy(net)
        other = ft.AdamW(twin.parameters())
        other.load_state_dict(optimizer.state_dict())
    else:
        both = net, optimizer
        twin, other = (
            copy.deepcopy(both) if clone == "deepcopy" else pickle.loads(pickle.dumps(both))
        )
    assert_close(
        train(net, optimizer, range(4, 8)), train(twin, other, range(4, 8)), rtol=0, atol=0
    )
    assert_close(optimizer.state_dict()["state"], other.state_dict()["state"], rtol=0, atol=0)
    assert other.state[twin[0].bias]["ema"].dtype == torch.float32


def test_torch_reads_8_bit_state_as_its_values():
    (net, ours), (twin, theirs) = pair("Adam")
    ours.param_groups[0]["state_dtype"] = "int8"
    train(net, ours, [0])
    train(twin, theirs, [0])
    assert "exp_avg" not in ours.state[net[0].weight]
    expected = copy.deepcopy(theirs.state_dict()["state"])
    theirs.load_state_dict(ours.state_dict())
    assert_close(theirs.state_dict()["state"], expected, rtol=1 / 8, atol=0)


def test_a_checkpoint_that_does_not_fit_changes_nothing():
    (net, ours), (twin, _) = pair("Adam", lr=0.5)
    other = torch.optim.RMSprop(twin.parameters())
    train(twin, other, [0])
    with pytest.raises(ValueError, match="another rule wrote it"):
        ours.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="doesn't match the size"):
        ours.load_state_dict(ft.Adam(net[0].parameters()).state_dict())
    assert (ours.param_groups[0]["lr"], len(ours.state)) == (0.5, 0)


@pytest.mark.parametrize("name", ["SGD", "RMSprop", "AdamW", "NAdam", "RAdam"])
@pytest.mark.parametrize("lr", [0.01, torch.tensor(0.01, dtype=torch.float64)])
def test_one_cycle_rewrites_rates_and_momenta(name, lr):
    results = []
    for net, optimizer in pair(name):
        optimizer.param_groups[0]["lr"] = copy.deepcopy(lr)
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
        results.append(train(net, optimizer, range(20), scheduler.step))
    assert_close(*results)


def test_groups_closures_and_hooks():
    results = []
    for kind in (ft.AdamW, torch.optim.AdamW):
        net, calls = make_net(), []
        optimizer = kind(net[0].parameters(), fused=True)
        optimizer.add_param_group({"params": net[3].parameters(), "lr": 0.1, "amsgrad": True})
        optimizer.register_step_pre_hook(lambda *_, calls=calls: calls.append("before"))
        optimizer.register_step_post_hook(lambda *_, calls=calls: calls.append("after"))

        def closure(net=net):
            net.zero_grad()
            (loss := loss_of(net, 0)).backward()
            return loss

        with torch.no_grad():
            results.append([optimizer.step(closure) for _ in range(3)] + list(net.parameters()))
        assert calls == ["before", "after"] * 3
    assert_close(*results)
    assert not getattr(ft.AdamW(net.parameters(), fused=True), "_step_supports_amp_scaling", False)


def test_global_hooks_and_the_profiler_see_a_step():
    net, optimizer = pair("SGD")[0]
    calls = []
    with register_optimizer_step_post_hook(lambda *_: calls.append(1)):
        train(net, optimizer, [0])
    with torch.profiler.profile() as profile:
        train(net, optimizer, [0])
    assert calls == [1]
    assert "Optimizer.step#SGD.step" in {event.name for event in profile.events()}


def test_the_recipe_matches_torchs_three_passes():
    (net, ours), (twin, theirs) = pair("AdamW", lr=0.05)
    ours.param_groups[0].update(clip_norm=0.3, ema=0.8)
    averages, norms = [torch.zeros_like(p) for p in twin.parameters()], []
    theirs.register_step_pre_hook(
        lambda *_: norms.append(nn.utils.clip_grad_norm_(twin.parameters(), 0.3))
    )

    def average():
        torch._foreach_lerp_(averages, [p.detach() for p in twin.parameters()], 0.2)

    assert_close(train(net, ours, range(9)), train(twin, theirs, range(9), average))
    assert ours.grad_norm == pytest.approx(norms[-1].item())
    with ours.averaged():
        assert_close(list(net.parameters()), [a / (1 - 0.8**9) for a in averages])
    net[0].bias.grad[0] = torch.inf
    ours.step()
    ours.load_state_dict(ours.state_dict())
    assert ours.skipped == copy.deepcopy(ours).skipped == 1
    assert_close(list(net.parameters()), list(twin.parameters()))


def test_grad_scaler_skips_overflows():
    results = []
    for net, optimizer in pair("Adam", lr=0.1):
        net.float()
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
        for step in range(12):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(net, step)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        assert 0 < optimizer.state[net[0].bias]["step"] < 12
        results.append(list(net.parameters()))
    assert_close(*results, rtol=1e-3, atol=1e-3)


def test_a_compiled_model_and_step():
    (net, ours), (twin, theirs) = pair("Adam", lr=0.1)
    ours.step = torch.compile(ours.step, backend="eager")
    assert_close(
        train(torch.compile(net, backend="aot_eager"), ours, range(3)),
        train(twin, theirs, range(3)),
    )


def test_state_follows_a_parameter_that_moves():
    (net, ours), (twin, theirs) = pair("Adam", lr=0.1)
    train(net, ours, range(2))
    net.to(torch.float32, memory_format=torch.contiguous_format)
    expected = [param.float() for param in train(twin, theirs, range(4))]
    assert_close(train(net, ours, range(2, 4)), expected)


def test_what_is_unsupported_is_refused_by_name():
    embedding = nn.Embedding(4, 2, sparse=True)
    with pytest.raises(TypeError, match="adafactor does not support complex parameters"):
        ft.Adafactor([torch.zeros(1, dtype=torch.complex64)])
    for name in ("capturable", "differentiable"):
        with pytest.raises(ValueError, match=f"{name}=True"):
            ft.Adam(embedding.parameters(), **{name: True})
    with pytest.raises(TypeError, match="argument 'beta'"):
        ft.Lion(embedding.parameters(), beta=0.5)
    with pytest.raises(ValueError, match="all groups must agree"):
        ft.SGD([{"params": torch.zeros(1), "clip_norm": 1}, {"params": torch.zeros(1)}])


def test_the_loader_yields_the_same_batches_as_tensors_and_resumes():
    data = fo.Dataset(np.arange(50.0).reshape(25, 2), np.arange(25))
    expected = [list(map(torch.from_numpy, batch)) for batch in fo.Loader(data, 4)]
    first, second = ft.Loader(data, 4), ft.Loader(data, 4)
    head = next(iter(first))
    second.load_state_dict(first.state_dict())
    iter(second)  # frameworks ask for an iterator that they never use
    assert_close([head, *second], expected)


def test_a_momentum_buffer_that_starts_late_starts_as_in_torch():
    results = []
    for net, optimizer in pair("SGD", lr=0.1, dampening=0.5):
        train(net, optimizer, range(2))
        optimizer.param_groups[0]["momentum"] = 0.9
        results.append(train(net, optimizer, range(2, 5)))
    assert_close(*results)


def test_options_that_a_checkpoint_lacks_stay_in_force():
    net, plain = pair("Adam")[0]
    train(net, plain, [0])
    optimizer = ft.Adam(net.parameters(), clip_norm=1.0, ema=0.9, state_dtype="int8")
    optimizer.load_state_dict(plain.state_dict())
    train(net, optimizer, [1])
    assert optimizer.grad_norm > 0
    assert set(optimizer.state[net[0].bias]) == {"step", "exp_avg_int8", "exp_avg_sq_int8", "ema"}


@pytest.mark.parametrize("name", [*SHARED, "Muon", "SparseAdam"])
def test_signatures_are_torchs_and_then_the_extras(name):
    ours, theirs = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (ft, torch.optim)
    )
    assert ours[: len(theirs)] == theirs
    extras = ft.optimizer.EXTRAS | {"step_in_backward": False}
    assert {name: default for name, _, default in ours[-5:]} == extras


def test_all_of_torch_optim_is_there():
    missing = {name for name in torch.optim.__all__ if not hasattr(ft, name)}
    assert missing <= {"swap_in_optimizer_params_and_state"}


@pytest.mark.parametrize("reload", [False, True])
def test_an_average_switched_off_and_on_starts_again(reload):
    (param := torch.zeros(1)).grad = -torch.ones(1)
    optimizer = ft.SGD([param], lr=1, ema=0.5)
    for ema, steps in ((0.5, 50), (None, 50), (0.5, 1)):
        optimizer.param_groups[0]["ema"] = ema
        for _ in range(steps):
            optimizer.step()
        if reload:
            optimizer.load_state_dict(optimizer.state_dict())
    with optimizer.averaged():
        assert param.item() == pytest.approx(100.5)


@pytest.mark.parametrize("count", [0, 3, 3.0, torch.tensor(0.0), torch.tensor(3)])
def test_a_step_count_set_by_hand_takes_effect(count):
    results = []
    for (net, optimizer), value in zip(pair("Adam"), (count, float(count)), strict=True):
        train(net, optimizer, range(5))
        for state in optimizer.state.values():
            state["step"] = torch.tensor(value) if results else copy.deepcopy(value)
        results.append(train(net, optimizer, range(5, 7)))
    assert_close(*results)


@pytest.mark.parametrize("count", [-1, torch.tensor(-1)])
def test_a_negative_step_count_is_refused(count):
    net, optimizer = pair("Adam")[0]
    train(net, optimizer, [0])
    optimizer.state[net[0].bias]["step"] = count
    with pytest.raises(ValueError, match="step must be in"):
        optimizer.step()


def test_100_skips_in_a_row_name_the_parameter():
    net = make_net()
    optimizer = ft.AdamW(net.named_parameters(), clip_norm=1)
    loss_of(net, 0).backward()
    net[3].bias.grad[1] = torch.nan
    for _ in range(99):
        optimizer.step()
    with pytest.raises(FloatingPointError, match=r"parameter '3.bias' is not finite"):
        optimizer.step()


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_batches_are_csr_tensors():
    X = np.eye(10, dtype=np.float32)
    for xb, rows in ft.Loader(fo.Dataset(sparse.csr_array(X), np.arange(10)), 4):
        assert torch.equal(xb.to_dense(), torch.tensor(X)[rows])


@pytest.mark.parametrize("name", SHARED)
def test_state_dicts_hold_what_torchs_do(name):
    saved = []
    for net, optimizer in pair(name, **OPTIONS[name][2 if name == "SGD" else -1]):
        train(net, optimizer, range(6))
        saved.append(optimizer.state_dict()["state"])
    for ours, theirs in zip(*(each.values() for each in saved), strict=True):
        assert_close({"step": ours["step"]} | theirs, ours, check_dtype=False, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("state_dtype", [None, "int8"])
def test_every_rule_resumes_and_copies_to_the_same_bits(name, state_dtype):
    net = make_net(torch.float32)
    optimizer = getattr(ft, name)(
        net.parameters(), 0.01, state_dtype=state_dtype, **OPTIONS[name][-1]
    )
    train(net, optimizer, range(3))
    others = [copy.deepcopy((net, optimizer))]
    for compact in (False, True):
        torch.save(optimizer.state_dict(compact=compact), file := io.BytesIO())
        others.append((twin := copy.deepcopy(net), getattr(ft, name)(twin.parameters())))
        others[-1][1].load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    expected = train(net, optimizer, range(3, 6))
    for other in others:
        assert_close(train(*other, range(3, 6)), expected, rtol=0, atol=0)


def test_a_compact_state_dict_is_small_fits_any_layout_and_is_not_misread():
    net = nn.Conv2d(32, 32, 3, bias=False).to(memory_format=torch.channels_last)
    twin, theirs = nn.Conv2d(32, 32, 3, bias=False), torch.optim.Adam(net.parameters())
    ours, other = ft.Adam(net.parameters(), state_dtype="int8"), ft.Adam(twin.parameters())
    net.weight.grad = torch.randn_like(net.weight)
    ours.step()
    torch.save(saved := ours.state_dict(compact=True), file := io.BytesIO())
    assert len(file.getvalue()) < 2.25 * net.weight.numel() + 4000
    other.load_state_dict(saved)
    assert_close(other.state_dict()["state"], ours.state_dict()["state"], rtol=0, atol=0)
    assert_close(
        other.state_dict()["state"][0]["exp_avg"].float(),
        net.weight.grad / 10,
        rtol=0.13,
        atol=1e-4,
    )
    theirs.load_state_dict(saved)
    with pytest.raises(KeyError, match="exp_avg"):
        theirs.step()
    with pytest.raises(ValueError, match="is not that of a parameter of shape"):
        ft.Adam([torch.zeros(5)]).load_state_dict(saved)


@pytest.mark.parametrize("name", [name for name in SHARED if name != "Adafactor"])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_parameters_and_their_checkpoints_match_torch(name, dtype):
    torch.manual_seed(0)
    start, settings = torch.randn(5, 3, dtype=dtype), OPTIONS[name][-1] | {"lr": 0.01}
    grads, results = torch.randn(6, 5, 3, dtype=dtype), []
    for modules in ((ft, torch.optim, ft), (torch.optim,) * 3):
        param, saved = nn.Parameter(start.clone()), None
        for module, two in zip(modules, grads.split(2), strict=True):
            optimizer = getattr(module, name)([param], **settings)
            if saved:
                optimizer.load_state_dict(saved)
            for grad in two:
                param.grad = grad.conj() if module is ft else grad.conj().resolve_conj()
                optimizer.step()
            saved = optimizer.state_dict()
        results.append(param)
    assert_close(*results, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, OPTIONS["Muon"][-1]])
def test_muon_matches_torchs_and_its_checkpoints(settings):
    torch.manual_seed(0)
    shapes, results = [(30, 50), (70, 9), (520, 530), (800, 600)], []
    grads = [[torch.randn(shape) for shape in shapes] for _ in range(3)]
    for modules in ((ft, torch.optim, ft), (torch.optim,) * 3):
        params, saved = [torch.zeros(shape) for shape in shapes], None
        for module, step in zip(modules, grads, strict=True):
            optimizer = module.Muon(params, 1.0, **settings)
            if saved:
                optimizer.load_state_dict(saved)
            for param, grad in zip(params, step, strict=True):
                param.grad = grad.clone()
            optimizer.step()
            saved = optimizer.state_dict()
        results.append(params)
    for ours, theirs in zip(*results, strict=True):  # both multiply in bfloat16
        assert_close(ours, theirs, rtol=0, atol=0.1 * theirs.std().item())


def test_muon_gives_adamw_to_the_rest():
    nets = make_net(), make_net()
    groups = [
        {"params": nets[0][0].parameters()},
        {"params": nets[0][3].parameters(), "use_muon": False},
    ]
    ours, theirs = (
        ft.Muon(groups, 0.01),
        torch.optim.AdamW(nets[1].parameters(), 0.01, weight_decay=0.1),
    )
    assert_close(train(nets[0], ours, range(5)), train(nets[1], theirs, range(5)))


def test_a_scheduler_cycles_muons_momentum():
    optimizer = ft.Muon(make_net().parameters())
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10, max_momentum=0.9)
    assert optimizer.param_groups[0]["momentum"] == 0.9
