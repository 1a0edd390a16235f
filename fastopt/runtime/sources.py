"""A digest of the code that a kernel is made of, so that no other edit compiles it again."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from xxhash import xxh3_64

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (fastopt[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read(module: str) -> tuple[bytes, tuple[str, ...]]:
    """Its digest, and what it imports at its top. A name that is no module has neither."""
    stem = _ROOT.joinpath(*module.split("."))
    for path in (f"{stem}.py", stem / "__init__.py", f"{stem}{EXTENSION_SUFFIXES[0]}"):
        if Path(path).is_file():
            code = Path(path).read_bytes()
            imported = []
            for home, names in _IMPORT.findall(code) if str(path).endswith(".py") else ():
                parts = [name.decode() for name in re.findall(rb"\w+", names)]
                is_package = _ROOT.joinpath(*home.decode().split(".")).is_dir()
                imported += [home.decode(), *(f"{home.decode()}.{p}" for p in parts * is_package)]
            return xxh3_64(code).digest(), tuple(imported)
    return b"", ()


def digest_of(modules: Iterable[str]) -> str:
    """Of these modules of the package, and of all of its modules that they import in turn."""
    pending, reached = list(modules), set()
    while pending:
        if (module := pending.pop()) not in reached:
            reached.add(module)
            pending += _read(module)[1]
    return xxh3_64(b"".join(_read(module)[0] for module in sorted(reached))).hexdigest()[:12]
