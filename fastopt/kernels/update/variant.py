"""What makes one kernel: a rule, the slots that it stores, and their formats."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.update._worklist import MAX_SLOTS
from fastopt.kernels.update.formats import FLOAT32, FLOAT64, FORMATS, INT8, Format
from fastopt.rules.definition import AVERAGE, Rule

PARAM, GRAD, FIRST_SLOT = 0, 1, 2


class Spec(NamedTuple):
    """`formats` has an entry for each operand: parameter, gradient, then the slots."""

    rule: Rule
    slots: tuple[str, ...]
    formats: tuple[Format, ...]

    @property
    def for_rows(self) -> "Spec":
        """The gradient of a row is a sum, which is not narrowed again."""
        full = FLOAT64 if self.formats[PARAM] is FLOAT64 else FLOAT32
        return self._replace(formats=(self.formats[PARAM], full, *self.formats[FIRST_SLOT:]))

    @property
    def real(self) -> Any:
        """The type that the rule computes in."""
        return np.float64 if self.formats[PARAM] is FLOAT64 else np.float32

    @property
    def packed(self) -> list[tuple[int, bool]]:
        """(operand, signed) for each 8-bit slot."""
        unsigned = [slot.name for slot in self.rule.slots if slot.nonnegative]
        operands = enumerate(self.slots, FIRST_SLOT)
        return [(at, name not in unsigned) for at, name in operands if self.formats[at] is INT8]

    @property
    def name(self) -> str:
        """Distinct for kernels that differ, among the package's own rules."""
        rule = self.rule
        slots = [f"{int(s.name in self.slots)}{int(s.nonnegative)}" for s in rule.slots]
        functions = rule.coefficients.__name__, rule.apply.__name__
        return "_".join((*functions, *slots, *(format_.name for format_ in self.formats)))


class Variant:
    """The kernels of some settings, one for each parameter format. Get it from `variant_of`."""

    def __init__(
        self, rule: Rule, slots: tuple[str, ...], state_dtype: str | None, denormals: bool
    ) -> None:
        if len(slots) > MAX_SLOTS:
            raise ValueError(
                f"{rule.name} would store {len(slots)} slots; the limit is {MAX_SLOTS}"
            )
        self.rule, self.slots, self.state_dtype = rule, slots, state_dtype
        self.denormals, self.averages = denormals, AVERAGE in slots
        compact = next((f for f in FORMATS[3:] if f and f.name == state_dtype), None)
        self.specs: dict[int, Spec] = {}
        # For _worklist.pyx: by a parameter's format number, those of all operands, and the kernel.
        self.numbers: dict[int, bytes] = {}
        self.cpu_kernels: dict[int, int] = {}
        self.cpu_row_kernels: dict[int, int] = {}
        for number, param in enumerate(FORMATS):
            if param and param is not INT8:
                full = FLOAT64 if param is FLOAT64 else FLOAT32
                state = [full if slot == AVERAGE else compact or full for slot in slots]
                self.specs[number] = Spec(rule, slots, (param, param, *state))
                self.numbers[number] = bytes(map(FORMATS.index, self.specs[number].formats))


variant_of = cache(Variant)
