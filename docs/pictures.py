"""Runs the tutorial's commands, and keeps their pictures. Run `make pictures`."""

import re
import shlex
from pathlib import Path

from fastopt.cli import main

DOCS = Path(__file__).parent
STEP = re.compile(r"```sh\nfastopt (.*)\n```\n\n!\[.*\]\((.*)\)")

if __name__ == "__main__":
    for command, picture in STEP.findall((DOCS / "tutorial.md").read_text()):
        if main([*shlex.split(command), "--out", str(DOCS / picture)]):
            raise SystemExit(1)
