"""What a rule may declare beside its two functions: slots of state, and phases."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

Numbers = tuple[float, ...]
Terms = Callable[[float, float, Numbers, Numbers], Numbers]

MOST_PHASES, MOST_TERMS, MOST_MEANS = 4, 2, 4


@dataclass(frozen=True)
class Slot:
    """One array of state for each parameter, starting at zero.

    Args:
        name: Its key in the state.
        nonnegative: Its values are never below zero. 8-bit state then never rounds it down to zero.
        needed_for: A setting. While that is zero the slot takes no memory: it reads as zero, and
            what the rule returns for it is dropped.
        exact: Keep it in full precision whatever `state_dtype` says.
        per: "row" or "column" keeps one value for each such line of the last two axes. Only a
            `Mean` can change those.
    """

    name: str
    nonnegative: bool = False
    needed_for: str | None = None
    exact: bool = False
    per: Literal["element", "row", "column"] = "element"

    def shape_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.per == "element":
            return shape
        return (*shape[:-1], 1) if self.per == "row" else (*shape[:-2], 1, shape[-1])


class Tensor(NamedTuple):
    """What `coefficients` learns of a whole tensor, if its second argument is named `tensor`."""

    carried: Numbers  # from the last step; zeros at the first
    means: Numbers  # of the phases so far, in the order of their names
    precision: float  # the gap between 1 and the next value of the parameter's dtype
    decay: float  # the decoupled weight decay


@dataclass(frozen=True)
class Mean:
    """A phase that averages terms over elements, and changes nothing else.

    Args:
        terms: `terms(p, g, state, c)` gives one or two numbers for an element.
        into: A name for each term. If that is a slot's, the term is averaged over each row or
            column of that slot. Otherwise it is averaged over the tensor, and comes in
            `tensor.means`.
    """

    terms: Terms
    into: tuple[str, ...]


class Products(Protocol):
    """The matrix products of the library that owns the parameters."""

    def working(self, x: Any) -> Any:
        """`x` in the precision that the library multiplies best."""

    def norm(self, x: Any) -> Any: ...

    def gram(self, x: Any) -> Any:
        """x·xᵀ"""

    def quadratic(self, s: Any, b: float, c: float) -> Any:
        """b·s + c·s², of a symmetric s."""

    def affine(self, s: Any, x: Any, a: float) -> Any:
        """a·x + s·x"""


@dataclass(frozen=True)
class Matrix:
    """A phase that fills a matrix with a term for each element, and has it transformed in place.

    Args:
        terms: `terms(p, g, state, c)` gives that one term.
        into: The name of the slot in which `apply` finds the result. It is not kept.
        transform: `transform(matrix, products, settings)` runs in Python.
    """

    terms: Terms
    into: tuple[str]
    transform: Callable[[Any, Products, Mapping[str, Any]], None]


Phase = Mean | Matrix
