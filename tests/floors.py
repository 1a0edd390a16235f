"""Prints each dependency of these extras, and of the core, pinned to its floor."""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [each for name in sys.argv[1:] for each in project["optional-dependencies"][name]]
    print(*(each.replace(">=", "==") for each in project["dependencies"] + extras))
