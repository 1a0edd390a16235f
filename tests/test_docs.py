"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastopt.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [page for page in PAGES if "```python" in page.read_text()]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    age = rng.integers(18, 80, 4000)
    table = pd.DataFrame({"name": "x", "age": age, "churned": np.where(age > 50, "yes", "no")})
    table.to_csv("customers.csv", index=False)
    table.assign(age=age[::-1] // 2 + age // 2)[:500].to_csv("later.csv", index=False)
    table[:5].to_csv("new.csv", index=False)
    text, names = page.read_text(), {"__name__": "example"}
    for command in re.findall(r"^fastopt (.*)$", text, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(code, page.name, "exec"), names)
    assert "fo" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
