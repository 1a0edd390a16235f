"""How much memory this process may use, page cache included."""

import os
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def allowed_bytes() -> int:
    """The machine's memory, or the tightest limit of the control groups above this process."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root = _ROOT / "memory" if controllers else _ROOT  # version 1, or version 2
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
                file = root / folder / name
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
                    limits.append(int(text))
    return min(limits)
