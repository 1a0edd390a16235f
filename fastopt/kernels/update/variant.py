"""What makes one kernel: a rule, the slots that it stores, and their formats."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.update._worklist import MAX_SLOTS
from fastopt.kernels.update.formats import FLOAT32, FLOAT64, FORMATS, INT8, Format
from fastopt.rules.definition import AVERAGE, CARRIED, Rule
from fastopt.rules.parts import Slot

PARAM, GRAD, FIRST_SLOT = 0, 1, 2
_AVERAGE = Slot(AVERAGE, exact=True)


def slot_of(rule: Rule, name: str) -> Slot:
    return next(slot for slot in (*rule.slots, _AVERAGE) if slot.name == name)


class Spec(NamedTuple):
    """`formats` has an entry for each operand: parameter, gradient, slots, then a phase's terms.

    With `gives_change`, the parameter stays, and its change takes the place of the gradient.
    """

    rule: Rule
    slots: tuple[str, ...]
    formats: tuple[Format, ...]
    phase: int | None = None
    gives_change: bool = False

    @property
    def full(self) -> Format:
        return FLOAT64 if self.formats[PARAM] is FLOAT64 else FLOAT32

    @property
    def for_rows(self) -> "Spec":
        """The gradient of a row is a sum, which is not narrowed again."""
        return self._replace(formats=(self.formats[PARAM], self.full, *self.formats[FIRST_SLOT:]))

    @property
    def phases(self) -> list["Spec"]:
        return [
            self._replace(formats=self.formats + (self.full,) * len(phase.into), phase=at)
            for at, phase in enumerate(self.rule.phases)
        ]

    @property
    def first_term(self) -> int:
        return FIRST_SLOT + len(self.slots)

    @property
    def kind(self) -> str:
        """What a phase's terms are kept for: each "element", "row" or "column", or the "tensor"."""
        name = self.rule.phases[self.phase or 0].into[0]
        return "tensor" if name in self.rule.means else slot_of(self.rule, name).per

    @property
    def targets(self) -> list[int]:
        """For each term of a phase, its place among the means or else its slot's operand."""
        names = self.rule.means if self.kind == "tensor" else ("", "", *self.slots)
        return [names.index(name) for name in self.rule.phases[self.phase or 0].into]

    def operands_per(self, line: str) -> list[int]:
        slots = enumerate(self.slots, FIRST_SLOT)
        return [at for at, name in slots if slot_of(self.rule, name).per == line]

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
        own = rule.functions[1 if self.phase is None else 2 + self.phase]
        functions = rule.coefficients.__name__, own.__name__, *["change"] * self.gives_change
        return "_".join((*functions, *slots, *(format_.name for format_ in self.formats)))


class Variant:
    """The kernels of some settings, one for each parameter format. Get it from `variant_for`.

    `operands` names the slots that kernels read, and `slots` the arrays that are stored.
    """

    forms: tuple["Variant", ...] = ()

    def __init__(
        self, rule: Rule, operands: tuple[str, ...], state_dtype: str | None, denormals: bool
    ) -> None:
        if len(operands) > MAX_SLOTS:
            raise ValueError(
                f"{rule.name} would store {len(operands)} slots; the limit is {MAX_SLOTS}"
            )
        self.rule, self.operands, self.state_dtype = rule, operands, state_dtype
        self.denormals, self.averages = denormals, AVERAGE in operands
        kept = [name for name in operands if name != rule.passing]
        self.slots = (*[CARRIED] * bool(rule.carried), *kept)
        self.is_plain = not (rule.carried or rule.phases)
        declared = [slot_of(rule, name) for name in operands]
        lined = any(slot.per != "element" for slot in declared)
        self.in_c_order = lined or bool(rule.passing)
        compact = next((f for f in FORMATS[3:] if f and f.name == state_dtype), None)
        if lined:  # lines do not start on whole tiles
            compact = None
        self.specs: dict[int, Spec] = {}
        # For _worklist.pyx: by a parameter's format number, those of all operands, and the kernel.
        self.numbers: dict[int, bytes] = {}
        self.cpu_kernels: dict[int, int] = {}
        self.cpu_row_kernels: dict[int, int] = {}
        self.plans: dict[tuple[int, bool], Any] = {}
        for number, param in enumerate(FORMATS):
            if param and param is not INT8:
                full = FLOAT64 if param is FLOAT64 else FLOAT32
                state = [full if slot.exact else compact or full for slot in declared]
                self.specs[number] = Spec(rule, operands, (param, param, *state))
                self.numbers[number] = bytes(map(FORMATS.index, self.specs[number].formats))

    def form(self, ndim: int) -> "Variant":
        """What a tensor with so many axes takes."""
        return self.forms[min(ndim, len(self.forms) - 1)] if self.forms else self

    def stored(
        self, slot: str, number: int, shape: tuple[int, ...]
    ) -> tuple[Format, tuple[int, ...]] | None:
        """The format and shape of a slot for such a parameter, if it has that slot."""
        form = self.form(len(shape))
        if slot not in form.slots:
            return None
        if slot == CARRIED:
            return FLOAT64, (len(form.rule.carried),)
        format_ = form.specs[number].formats[FIRST_SLOT + form.operands.index(slot)]
        return format_, slot_of(form.rule, slot).shape_for(shape)


class _Mixture(Variant):
    """Of a rule that treats tensors differently by their number of axes. It has no kernels."""

    def __init__(self, forms: tuple[Variant, ...]) -> None:
        self.forms, self.rule, self.is_plain = forms, forms[0].rule, False
        self.state_dtype, self.averages = forms[0].state_dtype, forms[0].averages
        names = dict.fromkeys(slot for form in forms for slot in form.slots)
        self.slots = tuple(sorted(names, key=AVERAGE.__eq__))


_variant, _mixture = cache(Variant), cache(_Mixture)


def variant_for(rule: Rule, settings: Mapping[str, Any]) -> Variant:
    rules = [rule.form_for(settings, ndim) for ndim in range(4)] if rule.otherwise else [rule]
    shared = settings["state_dtype"], rule.needs_denormals(settings)
    forms = tuple(_variant(each, each.slots_for(settings), *shared) for each in rules)
    return _mixture(forms) if len(set(forms)) > 1 else forms[0]
