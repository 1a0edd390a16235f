"""Which object holds an array among its `params`, so that copies of the two stay together.

A copied model lays its arrays out anew. An optimizer copied with it must take those, and not
copies of the old ones, or its steps would move nothing.
"""

import weakref
from typing import Any

_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def register(owner: Any, view: Any) -> None:
    """`view` is any view of the one allocation that holds all of the owner's `params`."""
    _owners[id(view.base)] = owner


def place_of(array: Any) -> tuple[Any, int] | None:
    """The owner, and the index in its `params`."""
    owner = _owners.get(id(getattr(array, "base", None)))
    params = () if owner is None else owner.params
    return next(((owner, at) for at, param in enumerate(params) if param is array), None)
