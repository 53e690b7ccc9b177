"""The examples and the code in the docs run, and pass a type checker."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import forestrs as fr
import pytest

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if CODE_BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.filterwarnings("ignore:::shap", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(CODE_BLOCK.findall(page.read_text("utf-8"))), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("boston_tree", ["one tree +26.55", "linear model +20.17"]),
        ("boston_tuning", ["max_features=7", "Paired differences"]),
        ("classification", ["roc_auc", "ShelveLoc"]),
    ],
)
def test_each_example_runs(script, expected, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / f"{script}.py")
    printed = capsys.readouterr().out
    assert all(re.search(pattern, printed) for pattern in expected)
    assert list(tmp_path.glob("*.png"))


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in fr.__all__ if f"`{name}" not in reference] == []


TYPED_SCRIPT = """
import forestrs as fr
from typing import assert_type

tuned = fr.tune(fr.RandomForestRegressor(500), [[0]], [0])
assert_type(tuned.best_estimator_, fr.RandomForestRegressor)
assert_type(fr.GradientBoostingRegressor().fit([[0]], [0]).n_estimators_, int)
assert_type(fr.load("model.frs").n_features_in_, int)
loaded: fr.GradientBoostingClassifier = fr.load("model.frs")
"""


def test_users_code_passes_a_type_checker(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED_SCRIPT)
    for page in PAGES:
        code = "\n".join(CODE_BLOCK.findall(page.read_text("utf-8")))
        (tmp_path / f"page_{page.stem}.py").write_text(code, "utf-8")
    files = [*tmp_path.glob("*.py"), *ROOT.glob("examples/*.py")]
    # Skipping other libraries makes the check take seconds instead of minutes.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT / 'python'}\nignore_missing_imports = True\n"
        "check_untyped_defs = True\nallow_redefinition = True\nfollow_imports = skip\n"
        "[mypy-forestrs.*,numpy.*]\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", *files]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
