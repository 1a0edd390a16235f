"""The pages that MkDocs makes from what stands elsewhere: the README, the changelog and --help."""

import os
from pathlib import Path
from typing import Any
from unittest import mock

from mkdocs.structure.files import File

from fastopt.cli.arguments import make_parser

ROOT = Path(__file__).parents[1]


def commands() -> str:
    (choices,) = (action.choices for action in make_parser()._actions if action.dest == "command")
    with mock.patch.dict(os.environ, COLUMNS="88", NO_COLOR="1"):
        helps = [f"## {name}\n\n```text\n{p.format_help()}```" for name, p in choices.items()]
    return "\n\n".join(["# Commands", "This is what `fastopt COMMAND --help` prints.", *helps])


def on_files(files: Any, config: Any) -> Any:
    pages = {"commands.md": commands()}
    for page, source in (("index.md", "README.md"), ("changelog.md", "CHANGELOG.md")):
        pages[page] = (ROOT / source).read_text().replace("](docs/", "](")
    for page, content in pages.items():
        files.append(File.generated(config, page, content=content))
    return files
