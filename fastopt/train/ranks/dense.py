"""Averages the ranks' changes of the parameters that every step moves."""

from collections.abc import Sequence

import numpy as np

from fastopt.train.ranks.gloo import GlooTeam


def packed(arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *(array.ravel() for array in arrays)])


def unpack(values: np.ndarray, arrays: Sequence[np.ndarray]) -> None:
    start = 0
    for array in arrays:
        array[...] = values[start : start + array.size].reshape(array.shape)
        start += array.size


class DenseChanges:
    """A round is `send`, then `exchange` in the background while training goes on, then `land`."""

    def __init__(self, team: GlooTeam, params: list[np.ndarray], dtype: np.dtype, gain: float):
        self._team, self._params, self._dtype = team, params, dtype
        self._agreed = packed(params, dtype)  # the same on every rank
        self._momentum, self._push = np.zeros_like(self._agreed), gain - 1
        # Where local steps undo each push at once, a quicker average would make it swing.
        self._newest = min(0.5 / self._push, 1) if self._push else 0

    def _change(self) -> np.ndarray:
        return packed(self._params, self._dtype) - self._agreed

    def send(self) -> None:
        self._own = self._change()

    def exchange(self) -> None:
        self._total = self._own.copy()
        self._team.add_up(self._total)

    def land(self, push: bool) -> None:
        """Put the ranks' mean change in the place of this rank's, and keep what it did since."""
        since, mean = self._change() - self._own, self._total / self._team.size
        if push and self._push:
            self._momentum += self._newest * (mean - self._momentum)
            mean += self._push * self._momentum
        else:
            self._momentum[:] = 0
        self._agreed += mean
        unpack(self._agreed + since, self._params)
