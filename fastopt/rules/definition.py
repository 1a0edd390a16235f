"""What an update rule consists of, and how its settings are read."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args, get_origin

from fastopt.rules.elementwise import check_elementwise
from fastopt.rules.parts import (
    MOST_MEANS,
    MOST_PHASES,
    MOST_TERMS,
    Matrix,
    Numbers,
    Phase,
    Slot,
    Tensor,
)
from fastopt.support.ranges import BELOW_ONE, NON_NEGATIVE, range_of
from fastopt.support.scalar import are_ours, fresh_scalar, scalar

# Every rule has these. kernels/update/recipe.py reads all but the last, in this order.
COMMON_SETTINGS = {
    "weight_decay": 0.0,
    "decoupled_weight_decay": False,
    "maximize": False,
    "stochastic_rounding": True,
    "ema": None,
    "state_dtype": None,
}
STATE_DTYPES = ("float32", "bfloat16", "int8")
AVERAGE = "ema"  # the slot of the weight average
CARRIED = "carried"  # where a tensor's carried numbers are stored, as float64


def dtype_name(dtype: Any) -> str:
    """Of a string, or of a dtype of NumPy, JAX or torch."""
    return getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")


class Otherwise(NamedTuple):
    """A rule with the same settings, for the tensors where `when(settings, ndim)`; ndim ≤ 3."""

    when: Callable[[Mapping[str, Any], int], bool]
    rule: "Rule"


@dataclass(frozen=True, eq=False)
class Rule:
    """An update rule: two functions of plain numbers, which every kernel compiles.

    Args:
        name: What messages and saved states call it.
        coefficients: `coefficients(step, lr, ...)` runs in float64, once for each block of a
            tensor, and returns a tuple. Its keyword arguments declare the rule's settings, their
            defaults and their ranges.
        apply: `apply(p, g, state, coefficients)` runs for each element, in the parameter's
            precision, and returns `(p, state)`.
        slots: The values that it keeps for each element.
        check: A function that may refuse a combination of settings.
        overrides: Other defaults for settings, such as AdamW's decoupled decay.
        keeps_denormals: Never treat tiny numbers as zero.
        phases: Passes over the tensor that come before `apply`.
        carried: Names for the last coefficients, which go to the tensor's next step and not to
            `apply`.
        decays_itself: Decoupled weight decay is left to the rule, as `tensor.decay`.
        tuples: Settings that may be given together, as `betas` stands for `beta1` and `beta2`.
        average: A rule with some of these slots and settings, whose step gives the weights to
            evaluate.
        otherwise: Another rule for some tensors, by their number of axes.
    """

    name: str
    coefficients: Callable[..., Numbers]
    apply: Callable[[float, float, Numbers, Numbers], tuple[float, Numbers]]
    slots: tuple[Slot, ...] = ()
    check: Callable[[Mapping[str, float]], None] | None = None
    overrides: Mapping[str, float] = field(default_factory=dict)
    keeps_denormals: bool = False
    phases: tuple[Phase, ...] = ()
    carried: tuple[str, ...] = ()
    decays_itself: bool = False
    tuples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    average: "Rule | None" = None
    otherwise: Otherwise | None = None

    def __post_init__(self) -> None:
        if list(self._declared)[:1] != ["lr"] or inspect.Parameter.empty in self.defaults.values():
            raise TypeError(
                f"{self.name}: coefficients must take (step, lr=..., ...), "
                "with a default for every setting"
            )
        if taken := [name for name in self._declared if name in COMMON_SETTINGS]:
            raise TypeError(f"{self.name}: every rule has {taken[0]!r} already")
        self._check_phases()
        for function in self.functions:
            if not self.is_ours:
                check_elementwise(self.name, function)
            scalar(function)

    def _check_phases(self) -> None:
        per = {slot.name: slot.per for slot in self.slots}
        if len(self.phases) > MOST_PHASES or len(self.means) > MOST_MEANS:
            raise TypeError(f"{self.name}: the limits are {MOST_PHASES} phases, {MOST_MEANS} means")
        if (self.means or self.carried or self.decays_itself) and not self.sees_tensor:
            raise TypeError(f"{self.name}: coefficients must take (step, tensor, lr=..., ...)")
        if self.otherwise and self.otherwise.rule.coefficients is not self.coefficients:
            raise TypeError(f"{self.name}: `otherwise` must have the same coefficients")
        for phase in self.phases:
            kinds = {per.get(name) for name in phase.into}
            if isinstance(phase, Matrix):
                fits = kinds == {"element"} and phase.into == (self.passing,)
            else:
                fits = len(kinds) == 1 and kinds != {"element"} and len(phase.into) <= MOST_TERMS
            if not fits:
                raise TypeError(
                    f"{self.name}: a phase cannot go into {phase.into}. A Mean takes up to "
                    f"{MOST_TERMS} names: all row slots, all column slots or no slots. "
                    "A rule's Matrix takes one ordinary slot"
                )

    @property
    def functions(self) -> tuple[Callable[..., Any], ...]:
        """`coefficients`, `apply`, then each phase's terms."""
        return self.coefficients, self.apply, *(phase.terms for phase in self.phases)

    @property
    def is_ours(self) -> bool:
        return are_ours(*self.functions)

    @property
    def subtracts(self) -> bool:
        """Whether `apply` is known to do nothing with p but subtract a step from it."""
        return self.is_ours and not (self.average or self.phases)

    @cached_property
    def sees_tensor(self) -> bool:
        return list(inspect.signature(self.coefficients).parameters)[1:2] == ["tensor"]

    @cached_property
    def means(self) -> tuple[str, ...]:
        slots = [slot.name for slot in self.slots]
        return tuple(name for phase in self.phases for name in phase.into if name not in slots)

    @cached_property
    def passing(self) -> str | None:
        """The slot of the matrix phase."""
        return next((phase.into[0] for phase in self.phases if isinstance(phase, Matrix)), None)

    def form_for(self, settings: Mapping[str, Any], ndim: int) -> "Rule":
        other = self.otherwise
        return other.rule.form_for(settings, ndim) if other and other.when(settings, ndim) else self

    def __reduce__(self) -> tuple[Any, ...]:
        return Rule, tuple(getattr(self, each.name) for each in fields(self))

    def __deepcopy__(self, memo: object) -> "Rule":
        return self

    @cached_property
    def for_kernels(self) -> tuple[Any, ...]:
        """`functions`, afresh: Numba would keep the globals that a user's function first saw."""
        return self.functions if self.is_ours else tuple(map(fresh_scalar, self.functions))

    @cached_property
    def _declared(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.coefficients, eval_str=True).parameters
        return dict(list(parameters.items())[1 + self.sees_tensor :])

    @cached_property
    def _choices(self) -> dict[str, tuple[Any, ...]]:
        annotations = {name: each.annotation for name, each in self._declared.items()}
        return {k: get_args(a) for k, a in annotations.items() if get_origin(a) is Literal}

    @cached_property
    def all_tuples(self) -> dict[str, tuple[str, ...]]:
        return ({"betas": ("beta1", "beta2")} if "beta2" in self.defaults else {}) | {**self.tuples}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Every setting in the order that kernels read: the rule's own, then the common ones."""
        own = {name: parameter.default for name, parameter in self._declared.items()}
        return own | COMMON_SETTINGS | dict(self.overrides)

    @property
    def own_settings(self) -> int:
        return len(self._declared)

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check `given` and fill in the defaults."""
        given = dict(given)
        for name in self.all_tuples.keys() & given.keys():
            values, names = given.pop(name), self.all_tuples[name]
            try:
                given.update(zip(names, values, strict=True))
            except (TypeError, ValueError):
                wanted = "a pair of" if len(names) == 2 else len(names)
                raise ValueError(f"{name} must be {wanted} numbers, got {values!r}") from None
        settings = dict(self.defaults)
        for name, value in given.items():
            if name not in settings:
                known = ", ".join(settings)
                raise TypeError(f"{self.name} has no setting {name!r}; it has {known}")
            settings[name] = self._checked(name, value)
        if self.check:
            self.check(settings)
        return settings

    def numbers(self, settings: Mapping[str, Any]) -> list[float]:
        """As kernels read them: a choice by its place, and None in the rule's own as NaN."""
        numbers = [settings[name] for name in self.defaults if name != "state_dtype"]
        for at, name in enumerate(self._declared):
            if name in self._choices:
                numbers[at] = self._choices[name].index(numbers[at])
            elif numbers[at] is None:
                numbers[at] = math.nan
        return [number or 0.0 for number in numbers]

    def settings_from(self, numbers: Sequence[float]) -> dict[str, Any]:
        """The rule's own."""
        settings = dict(zip(self._declared, numbers, strict=False))
        return settings | {k: values[int(settings[k])] for k, values in self._choices.items()}

    def usual_coefficients(self, step: int) -> Numbers:
        """With the default settings, in plain Python, and without those that are carried."""
        tensor = Tensor((0.5,) * len(self.carried), (1.0,) * len(self.means), 1e-7, 0.0)
        own = self.numbers(self.defaults)[: self.own_settings]
        found = self.coefficients(step, *[tensor] * self.sees_tensor, *own)
        return found[: len(found) - len(self.carried)]

    def slots_for(self, settings: Mapping[str, float]) -> tuple[str, ...]:
        """The names of the slots that these settings need."""
        own = [s.name for s in self.slots if s.needed_for is None or settings[s.needed_for]]
        return (*own, AVERAGE) if settings["ema"] is not None else tuple(own)

    def needs_denormals(self, settings: Mapping[str, float]) -> bool:
        """Kernels flush a tiny square to zero. Without an ε above its root, that would show."""
        floor = settings.get("eps", 1.0) + abs(settings.get("eps_root", 0.0)) ** 0.5
        return self.keeps_denormals or floor < 1e-15

    def _checked(self, name: str, value: Any) -> Any:
        if name == "ema":
            return None if value is None else BELOW_ONE.check(name, value)
        if name == "state_dtype":
            text = dtype_name(value)
            if value is not None and text not in STATE_DTYPES:
                raise ValueError(f"state_dtype must be one of {STATE_DTYPES}, got {value!r}")
            return text if text in STATE_DTYPES[1:] else None
        if name in self._choices:
            if value not in self._choices[name]:
                raise ValueError(f"{name} must be one of {self._choices[name]}, got {value!r}")
            return value
        if value is None and self.defaults[name] is None:
            return None
        if isinstance(self.defaults[name], bool):
            if value not in (False, True):
                raise TypeError(f"{name} must be True or False, got {value!r}")
            return bool(value)
        if name in COMMON_SETTINGS or name == "lr":
            return NON_NEGATIVE.check(name, value)
        return range_of(self._declared[name].annotation).check(name, value)
