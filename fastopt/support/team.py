"""The processes that share a job. Code that takes a `Team` is the same for one as for many."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Team:
    """One process alone. In a larger team, every rank must make the same calls in the same order.

    Values are plain ones and arrays, nested in lists and dicts.
    """

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def together(self) -> AbstractContextManager[None]:
        """The block within which ranks can exchange. An error in it is raised on all of them."""
        return nullcontext()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def from_leader(self, make: Callable[[], Any]) -> Any:
        """What `make` gives on the first rank, which alone calls it."""
        return make()

    def total(self, value: Any) -> Any:
        return sum(self.gather(value))

    def span(self, count: int) -> range:
        """This rank's part of so many things."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)


ALONE = Team()
