"""Launches, streams, uploads and messages. These run under `--device emulator` or a GPU."""

import gc
import re
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.devices import Cpu, CupyGpu, Emulator, Simulated, TorchGpu

WAITS = ("cuCtxSynchronize", "cuEventSynchronize", "cuMemcpyDtoH", "cuMemcpyHtoD", "cuMemFree")


def only(device, *kinds):
    if not isinstance(device, kinds):
        pytest.skip(f"for {', '.join(kind.__name__ for kind in kinds)}")


@pytest.fixture
def gpu(device):
    if type(device) is Cpu:
        pytest.skip("needs --device")
    return device


@pytest.mark.parametrize(("options", "launches"), [({}, 1), ({"clip_norm": 1e9}, 3)])
def test_a_step_is_one_launch_and_never_waits(gpu, options, launches):
    only(gpu, Emulator)
    params = gpu.put_all([np.zeros(n, "f") for n in range(12)])
    groups = [{"params": params[:5]}, {"params": params[5:], "lr": 0.5}]
    optimizer = fo.Adam(groups, lr=0.1, **options)
    optimizer.step(gpu.put_all([np.ones(n, "f") for n in range(12)]))
    before = gpu.driver.calls.copy()
    optimizer.step(gpu.put_all([np.ones(n, "f") for n in range(12)]))
    made = gpu.driver.calls - before
    assert made["cuLaunchKernel"] == launches
    assert not any(made[name] for name in WAITS)
    assert_allclose([gpu.get(params[4])[3], gpu.get(params[11])[10]], [-0.2, -1], 1e-6)


def test_steps_in_flight_keep_their_own_gradients_and_rates(gpu):
    param = gpu.put(np.zeros(3))
    optimizer = fo.SGD(param, lr=lambda steps: steps)
    for step in range(300):  # more than are allowed in flight
        optimizer.step(gpu.put(np.full(3, float(step))))
    assert_array_equal(gpu.get(param), -sum(step * step for step in range(300)))


def test_the_owners_stream_is_used_and_a_gradients_stream_is_awaited(gpu):
    only(gpu, Emulator)
    param, grad = gpu.put(np.zeros(2), stream=5), gpu.put(np.zeros(2), stream=7)
    optimizer = fo.SGD(param, lr=1)
    gpu.driver.queues[7].append(lambda: grad.host.fill(3))
    optimizer.step(grad)
    gpu.driver.queues[7].append(lambda: grad.host.fill(100))
    gpu.driver.drain(7)
    assert_array_equal(param.host, -3)
    param.stream = grad.stream = 9
    optimizer.step(grad)
    fo.update(fo.rules.sgd, param, grad, {}, step=1, stream=SimpleNamespace(cuda_stream=11))
    assert gpu.driver.launch_streams[-3:] == [5, 9, 11]


def test_torchs_current_stream_and_graph_capture(gpu):
    only(gpu, TorchGpu)
    import torch

    param, grad = torch.zeros(10**6, device="cuda"), torch.zeros(10**6, device="cuda")
    optimizer = fo.SGD(param, lr=1)
    optimizer.step(grad)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        optimizer.step(grad.fill_(1))
        assert param.sum().item() == -(10**6)
    with pytest.raises(RuntimeError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        optimizer.step(grad.fill_(1))


def test_buffers_are_reused_whatever_their_sizes(gpu):
    only(gpu, Emulator)
    steps = [
        (
            fo.SGD(gpu.put_all([np.zeros(1, "f")] * count), **options),
            [gpu.put(np.ones(1, "f"))] * count,
        )
        for count, options in ((100, {"clip_norm": 1}), (1, {}))
    ]
    for turn in range(12):
        if turn == 2:
            allocations = gpu.driver.calls["cuMemHostAlloc"] + gpu.driver.calls["cuMemAlloc"]
        for optimizer, grads in steps:
            optimizer.step(grads)
            gpu.driver.synchronize()
    assert gpu.driver.calls["cuMemHostAlloc"] + gpu.driver.calls["cuMemAlloc"] == allocations


def test_a_dropped_gradient_lives_until_its_kernel_ends_and_no_longer(gpu):
    only(gpu, Emulator)
    param, grad = gpu.put(np.zeros(5)), gpu.put(np.ones(5))
    optimizer, alive = fo.SGD(param, lr=1), weakref.ref(grad)
    optimizer.step(grad)
    del grad
    assert alive() is not None
    assert_array_equal(gpu.get(param), -1)
    optimizer.step(param)
    assert alive() is None


def test_skipped_steps_are_reported_with_no_wait(gpu):
    only(gpu, Emulator)
    optimizer, grad = fo.SGD(gpu.put(np.zeros(2)), clip_norm=1), gpu.put(np.full(2, np.nan))
    optimizer.step(grad)  # which moves the clip to the device
    gc.collect()
    before = gpu.driver.calls.copy()
    for _ in range(99):  # the device has not begun them, so the host cannot know yet
        optimizer.step(grad)
    gpu.driver.synchronize()
    with pytest.raises(FloatingPointError, match="100 steps in a row"):
        optimizer.step(grad)
    assert not any((gpu.driver.calls - before)[name] for name in WAITS)


def test_an_old_card_is_refused_by_name(gpu):
    only(gpu, Emulator)
    with pytest.raises(RuntimeError, match=r"cuda:2 has compute capability 7.0.*needs 7.5"):
        fo.SGD(gpu.put(np.zeros(2), number=2))


def test_ptx_is_kept_on_disk_and_compiled_again_if_damaged(gpu, monkeypatch, tmp_path):
    only(gpu, Emulator)
    from fastopt.kernels.update.cuda import kernel, ptx

    compiled = []
    monkeypatch.setattr(ptx, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(ptx, "compile_to_ptx", lambda _, cc: compiled.append(cc) or f"for {cc}")
    for capability in ((9, 0), (8, 0), (9, 0)):
        assert ptx.ptx_of(kernel.TOTAL_KERNEL, capability, 13000) == f"for {capability}"
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert ptx.ptx_of(kernel.TOTAL_KERNEL, (9, 0), 13000) == "for (9, 0)"
    assert compiled == [(9, 0), (8, 0), (9, 0)]


def test_the_emulator_notices_a_missing_barrier(gpu):
    only(gpu, Emulator)
    from fastopt.kernels.update.cuda import kernel, ptx
    from fastopt.runtime.cuda import driver
    from tests.ptx.program import Program

    with driver.Context(0):
        text = ptx.ptx_of(kernel.TOTAL_KERNEL, (9, 0), 13000)
    norms, results = np.ones(256), []
    for program in (Program(text), Program(re.sub(r"bar(rier)?\.sync\s+0;", "", text))):
        controls = np.zeros((4, 6))
        for control in controls:  # each launch takes the threads in another order
            program.run(1, 256, [norms.ctypes.data, 256, 0, control.ctypes.data, 0])
        results.append((controls[:, 0] == 16).all())
    assert results == [True, False]


def test_graph_capture_raises(gpu):
    only(gpu, Emulator)
    param = gpu.put(np.zeros(2), stream=33)
    gpu.driver.capturing.add(33)
    with pytest.raises(RuntimeError, match="call step outside the graph"):
        fo.SGD(param).step(gpu.put(np.ones(2)))
    assert_array_equal(gpu.get(param), 0)


def test_mixed_devices(gpu):
    with pytest.raises(
        ValueError, match=r"gradient of parameter 0 is on the CPU but .* cuda:0: move"
    ):
        fo.SGD(gpu.put(np.zeros(2))).step(np.zeros(2))
    if isinstance(gpu, Emulator):
        with pytest.raises(ValueError, match=r"on cuda:1 .* one optimizer for each device"):
            fo.SGD([gpu.put(np.zeros(2)), gpu.put(np.zeros(2), number=1)])
        second = gpu.put(np.zeros(2), number=1)
        fo.Adam(second, lr=1).step(gpu.put(np.ones(2), number=1))
        assert_allclose(gpu.get(second), -1)


@pytest.mark.parametrize("state_dtype", [None, "int8"])
def test_a_checkpoint_moves_to_the_gpu_and_back(gpu, rng, state_dtype):
    grad, options = rng.standard_normal(40), {"lr": 0.1, "state_dtype": state_dtype, "ema": 0.5}
    expected, param = np.zeros(40), np.zeros(40)
    unbroken, saved = fo.Adam(expected, **options), fo.Adam(param, **options).state_dict()
    for place in (Cpu(), gpu, Cpu()):
        optimizer = fo.Adam(place.put(param))
        optimizer.load_state_dict(saved)
        optimizer.step(place.put(grad))
        unbroken.step(grad)
        saved, param = optimizer.state_dict(), place.get(optimizer.params[0])
    assert_allclose(param, expected, 1e-12)


@pytest.fixture
def loader_device(gpu, monkeypatch):
    """The `device` argument that makes a loader yield this device's arrays."""
    only(gpu, Emulator, TorchGpu, CupyGpu)
    if not isinstance(gpu, Emulator):
        return "cuda" if isinstance(gpu, TorchGpu) else pytest.importorskip("cupy").cuda.Device(0)

    class Array(Simulated):
        __module__ = "cupy"
        data = property(lambda self: SimpleNamespace(ptr=self.host.ctypes.data))

        def __len__(self):
            return len(self.host)

        def __getitem__(self, index):
            return Array(self.host[index])

        def reshape(self, *shape):
            return Array(self.host.reshape(shape))

    class Device(nullcontext):
        __module__, id = "cupy.cuda.device", 0

    def empty(*layout):
        pool.append(np.zeros(*layout))  # a real pool reuses memory only after its stream's work
        return Array(pool[-1])

    pool = gpu.pool = []
    cuda = SimpleNamespace(Device=Device, get_current_stream=lambda number: SimpleNamespace(ptr=4))
    cupy = SimpleNamespace(cuda=cuda, ndarray=Array, empty=empty)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(gpu, "get", lambda array: gpu.driver.drain(4) or array.host.copy())
    return Device()


@pytest.mark.parametrize("keep", [False, True])
def test_the_loader_uploads_the_same_batches(gpu, loader_device, rng, keep):
    data = fo.Dataset(rng.standard_normal((9001, 500), np.float32), np.arange(9001))
    on_cpu, on_gpu = fo.Loader(data, 700), fo.Loader(data, 700, device=loader_device)
    for loader in (on_cpu, on_gpu):
        next(iter(loader))
    assert on_gpu.state_dict() == on_cpu.state_dict()
    for expected, batch in zip(on_cpu, list(on_gpu) if keep else on_gpu, strict=True):
        for want, got in zip(expected, batch, strict=True):
            assert_array_equal(gpu.get(got), want)


def test_pinned_buffers_grow_when_a_loaders_share_does(gpu, loader_device, monkeypatch):
    loader = fo.Loader(fo.Dataset(np.arange(9000)), 1000, False, world_size=9, device=loader_device)
    assert len(list(loader)) == 1
    monkeypatch.setattr(loader, "_world_size", 1)  # as when a process group ends
    assert_array_equal(np.concatenate([gpu.get(batch) for (batch,) in loader]), np.arange(9000))


def test_averaged_takes_its_memory_from_the_parameters_library(gpu, loader_device):
    only(gpu, Emulator)
    param = sys.modules["cupy"].empty(3, "f")
    optimizer = fo.SGD(param, lr=1, ema=0.5)
    for _ in range(2):
        optimizer.step(gpu.put(np.ones(3, "f")))
    with optimizer.averaged():  # once to compile
        gpu.driver.synchronize()
    gpu.driver.synchronize()
    before = gpu.driver.calls.copy()
    with optimizer.averaged():
        assert_allclose(gpu.get(param), -5 / 3, 1e-6)
    assert_array_equal(gpu.get(param), -2)
    assert not (gpu.driver.calls - before)["cuMemAlloc"]


ON_A_GPU = """
    array = type("Array", (), {"__cuda_array_interface__": np.zeros(1).__array_interface__})()
    for use in (lambda: fo.SGD(array), lambda: fo.Loader(fo.Dataset([1]), device="cuda")):
        try:
            use()
        except (ImportError, RuntimeError) as error:
            print(error)
"""


def test_a_missing_extra_or_driver_says_what_to_do(python):
    without = python("\n    import sys; sys.modules['cuda'] = None" + ON_A_GPU)
    assert without.count("pip install '.[cuda]'") == 2
    pytest.importorskip("cuda.bindings")
    assert python(ON_A_GPU, CUDA_VISIBLE_DEVICES="").count("install NVIDIA's driver") == 2
