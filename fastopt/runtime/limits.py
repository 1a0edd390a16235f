"""How much memory and processor time this process may use, inside a container too."""

import os
from collections.abc import Iterator

_ROOT = "/sys/fs/cgroup"
_MEMBERSHIP = "/proc/self/cgroup"


def _words(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path)) as file:
            return file.read().split()
    except OSError:
        return []


def _groups(controller: str) -> Iterator[str]:
    """The folders of the control groups above this process, in version 1 or 2."""
    for line in _words(_MEMBERSHIP):
        _, controllers, path = line.split(":", 2) if line.count(":") > 1 else ("", "-", "")
        if not controllers or controller in controllers.split(","):
            names = [name for name in path.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(_ROOT, controller if controllers else "", *names[:depth])


def allowed_bytes() -> int:
    """The machine's memory, or the tightest limit if there is one. The page cache counts too."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [int(word) for word in _words(group, name) if word.isdecimal()]
    return min(limits)


def allowed_cores() -> int:
    """A quota is rounded down, because a spinning thread would use it up and be throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in _groups("cpu"):
        words = _words(group, "cpu.max")
        words = words or _words(group, "cpu.cfs_quota_us") + _words(group, "cpu.cfs_period_us")
        if len(words) == 2 and all(map(str.isdecimal, words)):
            limits.append(max(int(words[0]) // int(words[1]), 1))
    return min(limits)
