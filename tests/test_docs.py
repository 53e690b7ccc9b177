"""The examples and the docs' code run."""

import re
import runpy
from pathlib import Path

import forestrs as fr
import pytest

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if CODE.search(page.read_text("utf-8"))
]


@pytest.mark.filterwarnings("ignore:::shap", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(CODE.findall(page.read_text("utf-8"))), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("boston_tree", ["one tree +26.55", "linear model +20.17"]),
        ("boston_tuning", ["max_features=7", "Paired differences"]),
        ("classification", ["roc_auc", "ShelveLoc"]),
    ],
)
def test_an_example(script, expected, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / f"{script}.py")
    printed = capsys.readouterr().out
    assert all(re.search(pattern, printed) for pattern in expected)
    assert list(tmp_path.glob("*.png"))


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in fr.__all__ if f"`{name}" not in reference] == []
