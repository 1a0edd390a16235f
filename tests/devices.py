"""Where the optimizer tests put their arrays. Choose with `pytest --device`."""

import numpy as np


class Cpu:
    slow = False

    def put(self, array):
        return np.array(array)

    def get(self, array):
        return np.array(array)

    def put_all(self, arrays):
        return [None if array is None else self.put(array) for array in arrays]


DEVICES = {"cpu": Cpu}
