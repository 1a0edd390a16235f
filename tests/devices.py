"""Where the optimizer tests put their arrays. Choose with `pytest --device`."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from fastopt.kernels.update import _worklist, matrices
from fastopt.runtime.products import ArrayProducts


class Cpu:
    def put(self, array):
        return np.array(array)

    def get(self, array):
        return np.array(array)

    def put_all(self, arrays):
        return [None if array is None else self.put(array) for array in arrays]


class Simulated:
    """Host memory that passes for an array on a GPU."""

    def __init__(self, host, stream=None, number=None):
        self.host, self.stream, self.dtype, self.shape = host, stream, host.dtype, host.shape
        self.device = SimpleNamespace(id=number)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__ | {"stream": self.stream}

    @property
    def T(self):
        return Simulated(self.host.T)

    def __getitem__(self, index):
        return Simulated(self.host[index])

    def reshape(self, shape):
        return Simulated(self.host.reshape(shape))


class SimulatedProducts(ArrayProducts):
    def empty(self, size, dtype, device):
        return Simulated(np.empty(size, dtype))


@cache
def fake_driver():
    from tests.fake_driver import FakeDriver

    return FakeDriver()


class Emulator(Cpu):
    def __init__(self):
        self.driver = fake_driver()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(matrices, "products_for", lambda *_: SimulatedProducts(np))
        self.patch.setattr(_worklist, "transform_matrix", self.transform)

    def transform(self, rule, matrix, numbers):
        """Stands in for a library's products, which are ordered on the stream."""
        self.driver.synchronize()
        matrices.transform(rule, matrix.host, numbers)

    def put(self, array, **options):
        return Simulated(np.array(array), **options)

    def get(self, array):
        self.driver.synchronize()
        return np.array(array.host)

    def close(self):
        self.patch.undo()
        self.driver.synchronize()
        assert not self.driver.errors
        assert not self.driver.contexts


class TorchGpu(Cpu):
    def put(self, array):
        import torch

        array = np.array(array)
        if array.dtype == bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).cuda()
        return torch.from_numpy(array).cuda()

    def get(self, array):
        import torch

        if array.dtype == torch.bfloat16:
            return array.cpu().view(torch.int16).numpy().view(bfloat16)
        return array.cpu().numpy()


class CupyGpu(Cpu):
    def put(self, array):
        return pytest.importorskip("cupy").array(array)

    def get(self, array):
        return array.get()


class NumbaGpu(Cpu):
    def put(self, array):
        from numba import cuda

        return cuda.to_device(np.array(array))

    def get(self, array):
        return array.copy_to_host()


DEVICES = {
    "cpu": Cpu,
    "emulator": Emulator,
    "torch": TorchGpu,
    "cupy": CupyGpu,
    "numba": NumbaGpu,
}
