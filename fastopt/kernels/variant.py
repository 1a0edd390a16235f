"""A rule with the slots that it stores: what, with a dtype, makes one kernel."""

from functools import cache

import numpy as np

from fastopt.kernels._table import MAX_SLOTS
from fastopt.kernels.cpu import compile_update
from fastopt.rule import Rule

DTYPES = {4: np.float32, 8: np.float64}


class Variant:
    """Compiles its kernels on first use. Get one from `variant_of`."""

    def __init__(self, rule: Rule, slots: tuple[str, ...]) -> None:
        if len(slots) > MAX_SLOTS:
            raise ValueError(f"{rule.name} has {len(slots)} slots; the limit is {MAX_SLOTS}")
        self.rule, self.slots = rule, slots
        self.cpu_kernel = cache(lambda itemsize: compile_update(rule, slots, DTYPES[itemsize]))


variant_of = cache(Variant)
