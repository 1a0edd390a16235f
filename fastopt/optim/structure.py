"""Turns nested parameters into a flat list, and gradients into a list in the same order."""

from collections.abc import Iterator, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np

_SEQUENCES = (list, tuple, Iterator, ValuesView)


def is_container(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, (*_SEQUENCES, Mapping))


def _holds_container(values: Sequence[Any]) -> bool:
    # Asking once for each type keeps this off the profile of a step with many tensors.
    kinds = set(map(type, values))
    kinds.discard(np.ndarray)
    return bool(kinds) and any(issubclass(kind, (*_SEQUENCES, Mapping)) for kind in kinds)


class Structure:
    """The shape of one array, or of lists and dicts of arrays nested to any depth."""

    __slots__ = ("_children", "_keys", "leaves")

    def __init__(self, tree: Any) -> None:
        self._keys: list[Any] | range | None = None
        self._children: list[Structure] | None = None
        self.leaves: list[Any] = [tree]
        if is_container(tree):
            named = type(tree) is not list and isinstance(tree, Mapping)
            self.leaves = list(tree.values() if named else tree)
            self._keys = list(tree) if named else range(len(self.leaves))
            if _holds_container(self.leaves):
                self._children = [Structure(value) for value in self.leaves]
                self.leaves = [leaf for child in self._children for leaf in child.leaves]

    def paths(self) -> list[tuple[Any, ...]]:
        if self._keys is None:
            return [()]
        if self._children is None:
            return [(key,) for key in self._keys]
        pairs = zip(self._keys, self._children, strict=True)
        return [(key, *path) for key, child in pairs for path in child.paths()]

    def __getitem__(self, index: int) -> str:
        """The name of a leaf, for messages."""
        path = self.paths()[index] or (0,)
        return repr(path[0]) + "".join(f"[{key!r}]" for key in path[1:])

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """A tree of this shape, made of lists and dicts."""
        if self._keys is None:
            return leaves[0]
        values, rest = list(leaves), iter(leaves)
        if self._children is not None:
            values = [c.unflatten([next(rest) for _ in c.leaves]) for c in self._children]
        return values if type(self._keys) is range else dict(zip(self._keys, values, strict=True))

    def flatten(self, tree: Any, what: str) -> list[Any]:
        """The leaves of a tree of the same shape. `what` names the tree in errors."""
        keys = self._keys
        if keys is None:
            return [tree]
        if tree is None:
            return [None] * len(self.leaves)
        if type(keys) is range:
            if not isinstance(tree, _SEQUENCES):
                raise TypeError(f"{what} must be a list, like the parameters, not {_kind(tree)}")
            values = list(tree)
            if len(values) != len(keys):
                raise ValueError(f"got {len(values)} {what} for {len(keys)} parameters")
        else:
            if not isinstance(tree, Mapping):
                raise TypeError(f"{what} must be a dict, like the parameters, not {_kind(tree)}")
            if len(tree) != len(keys) or not all(map(tree.__contains__, keys)):
                missing = [key for key in keys if key not in tree]
                unknown = [key for key in tree if key not in keys]
                raise ValueError(
                    f"{what} lack the keys {missing} and have the extra keys {unknown}"
                )
            values = [tree[key] for key in keys]
        if self._children is None:
            return values
        pairs = zip(self._children, values, strict=True)
        return [leaf for child, value in pairs for leaf in child.flatten(value, what)]


def _kind(value: Any) -> str:
    return type(value).__name__
