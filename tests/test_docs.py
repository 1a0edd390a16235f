"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shlex
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastopt as fo
from fastopt.cli import main
from fastopt.cli.arguments import make_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [page for page in PAGES if re.search("```(python|sh)", page.read_text())]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    age = rng.integers(18, 80, 4000)
    table = pd.DataFrame({"name": "x", "age": age, "churned": np.where(age > 50, "yes", "no")})
    table.to_csv("customers.csv", index=False)
    table.assign(age=age[::-1] // 2 + age // 2)[:500].to_csv("later.csv", index=False)
    table[:5].to_csv("new.csv", index=False)
    text, names = page.read_text(), {"__name__": "example"}
    for command in re.findall(
        r"^fastopt ([a-z].*)$", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), re.M
    ):
        assert main(shlex.split(command)) == 0
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(code, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_has_help():
    (commands,) = (action.choices for action in make_parser()._actions if action.dest == "command")
    actions = [(name, action) for name, parser in commands.items() for action in parser._actions]
    assert [(name, action.dest) for name, action in actions if not action.help] == []


def test_the_reference_has_every_public_name_and_argument():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    entries = re.findall(r"::: fastopt\.(\S+)(?:\n.*\n +members: \[(.*)\])?", text)
    assert {*fo.__all__, "convert", "fit_table"} - dict(entries).keys() == {
        "losses",
        "rules",
        "schedules",
    }
    lacking = []
    for name, members in entries:
        if name.startswith(("torch.", "jax.", "sklearn.")) or name.endswith(("Error", "threads")):
            continue
        found = attrgetter(name)(fo)
        for each in (
            found,
            *(getattr(found, member) for member in members.replace(",", "").split()),
        ):
            if callable(each) and each not in (fo.History, fo.rules.Tensor):
                named = re.findall(r"^ +\**(\w+): ", inspect.getdoc(each), re.M)
                arguments = inspect.signature(each).parameters.keys() - {"self", "token"}
                lacking += [(each, argument) for argument in arguments - set(named)]
    assert lacking == []
