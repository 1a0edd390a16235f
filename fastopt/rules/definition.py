"""What an update rule consists of, and how its settings are read."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fastopt.rules.elementwise import check_elementwise
from fastopt.support.ranges import BELOW_ONE, NON_NEGATIVE, range_of
from fastopt.support.scalar import are_ours, fresh_scalar, scalar

Numbers = tuple[float, ...]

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


def dtype_name(dtype: Any) -> str:
    """Of a string, or of a dtype of NumPy, JAX or torch."""
    return getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")


@dataclass(frozen=True)
class Slot:
    """One array of state for each parameter, starting at zero.

    With `needed_for`, the slot exists only while that setting is not zero. Otherwise it takes
    no memory: it reads as zero and what the rule returns for it is dropped.
    """

    name: str
    nonnegative: bool = False
    needed_for: str | None = None


@dataclass(frozen=True, eq=False)
class Rule:
    """Two scalar functions, which every kernel compiles.

    `coefficients(step, lr, ...)` runs in float64, once per block of a tensor, and returns a
    tuple. Its keyword arguments declare the rule's settings, their defaults and their ranges.
    `apply(p, g, state, coefficients)` runs for each element, in the parameter's precision, and
    returns `(p, state)`. `check` may refuse a combination of settings.
    """

    name: str
    coefficients: Callable[..., Numbers]
    apply: Callable[[float, float, Numbers, Numbers], tuple[float, Numbers]]
    slots: tuple[Slot, ...] = ()
    check: Callable[[Mapping[str, float]], None] | None = None
    overrides: Mapping[str, float] = field(default_factory=dict)
    keeps_denormals: bool = False

    def __post_init__(self) -> None:
        if list(self._declared)[:1] != ["lr"] or inspect.Parameter.empty in self.defaults.values():
            raise TypeError(
                f"{self.name}: coefficients must take (step, lr=..., ...), "
                "with a default for every setting"
            )
        if taken := [name for name in self._declared if name in COMMON_SETTINGS]:
            raise TypeError(f"{self.name}: every rule has {taken[0]!r} already")
        for function in (self.coefficients, self.apply):
            if not self.is_ours:
                check_elementwise(self.name, function)
            scalar(function)

    @property
    def is_ours(self) -> bool:
        return are_ours(self.coefficients, self.apply)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.name, self.coefficients, self.apply, self.slots, self.check, self.overrides
        return Rule, (*parts, self.keeps_denormals)

    def __deepcopy__(self, memo: object) -> "Rule":
        return self

    @cached_property
    def for_kernels(self) -> tuple[Any, Any]:
        """`coefficients` and `apply`. Numba would keep the globals that a function first saw."""
        functions = self.coefficients, self.apply
        return (
            functions
            if self.is_ours
            else (fresh_scalar(self.coefficients), fresh_scalar(self.apply))
        )

    @cached_property
    def _declared(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.coefficients, eval_str=True).parameters
        return dict(list(parameters.items())[1:])

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Every setting in the order that kernels read: the rule's own, then the common ones."""
        own = {name: parameter.default for name, parameter in self._declared.items()}
        return own | COMMON_SETTINGS | dict(self.overrides)

    @property
    def own_settings(self) -> int:
        return len(self._declared)

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check `given` and fill in the defaults. `betas` stands for `beta1` and `beta2`."""
        given = dict(given)
        if "betas" in given and "beta2" in self.defaults:
            betas = given.pop("betas")
            try:
                given["beta1"], given["beta2"] = betas
            except (TypeError, ValueError):
                raise ValueError(f"betas must be a pair of numbers, got {betas!r}") from None
        settings = dict(self.defaults)
        for name, value in given.items():
            if name not in settings:
                known = ", ".join(settings)
                raise TypeError(f"{self.name} has no setting {name!r}; it has {known}")
            settings[name] = self._checked(name, value)
        if self.check:
            self.check(settings)
        return settings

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
        if isinstance(self.defaults[name], bool):
            if value not in (False, True):
                raise TypeError(f"{name} must be True or False, got {value!r}")
            return bool(value)
        if name in COMMON_SETTINGS or name == "lr":
            return NON_NEGATIVE.check(name, value)
        return range_of(self._declared[name].annotation).check(name, value)
