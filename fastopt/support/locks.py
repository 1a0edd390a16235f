"""Locks that a fork cannot leave held by a thread that the child does not have."""

import logging  # noqa: F401 (its lock must be taken after ours at a fork, as compiling logs)
import os
import threading
import weakref
from typing import Any

# Held while modules load on first use and while kernels compile. A fork waits for it.
first_use = threading.RLock()

_guarded: weakref.WeakSet[Any] = weakref.WeakSet()


def give_lock(owner: Any) -> None:
    """Set `owner.lock` to a re-entrant lock, which a forked child gets anew."""
    vars(owner)["lock"] = threading.RLock()
    _guarded.add(owner)


def _in_child() -> None:
    first_use.release()
    for owner in list(_guarded):
        give_lock(owner)


os.register_at_fork(
    before=first_use.acquire, after_in_parent=first_use.release, after_in_child=_in_child
)
