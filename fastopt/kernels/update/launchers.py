"""What runs a worklist on each device. Each has `find_norm` and `run`, of (worklist, stream)."""

from functools import cache
from typing import Any

from fastopt.kernels.update import _update
from fastopt.runtime.devices import HOST
from fastopt.support.locks import first_use


@cache
def launcher_for(number: int) -> Any:
    if number == HOST:
        return _update
    with first_use:
        from fastopt.kernels.update.cuda.launch import launcher

        return launcher(number)
