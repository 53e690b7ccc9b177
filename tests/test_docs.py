"""The examples and the docs' code run."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if CODE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(CODE.findall(page.read_text("utf-8"))), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "expected"), [("forest", "Out-of-bag R²"), ("tree", "ShelveLoc")]
)
def test_an_example(script, expected, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    runpy.run_path(ROOT / "examples" / f"{script}.py")
    assert expected in capsys.readouterr().out
