"""What a loss and an activation share: a name, and functions that a user may have written."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field

from fastopt.models import probes
from fastopt.runtime.compiler import explaining
from fastopt.support.scalar import are_ours

_ADVICE = "It is given plain numbers, and can call `math` and functions marked with numba.njit"


@dataclass(frozen=True, repr=False)
class Declaration:
    name: str
    value: Callable[..., float]
    slope: Callable[..., float]
    _: KW_ONLY
    exact: bool = True
    # Numba freezes the globals that a function reads, so a new declaration must compile anew.
    token: object = field(default_factory=object, compare=False)

    def __post_init__(self) -> None:
        if not are_ours(self.value, self.slope):
            if self.exact:
                probes.check_slope(self._title, self.value, self.slope, self._points())
            self.behaviour()

    @property
    def _title(self) -> str:
        return f"the {type(self).__name__.lower()} {self.name}"

    def _points(self) -> list[probes.Point]:
        return [(z,) for z in probes.SCORES]

    def behaviour(self) -> list[float]:
        """What it gives at fixed points: files hold this in place of its code."""
        if are_ours(self.value, self.slope):
            return []
        return probes.results(self._title, (self.value, self.slope), self._points())

    def _compiling(self) -> AbstractContextManager[None]:
        return explaining(self._title, _ADVICE)
