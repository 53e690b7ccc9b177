"""The rules of docs/architecture.md that a program can check."""

import ast
import graphlib
from pathlib import Path

import forestrs as fr
import pytest
from support import ESTIMATORS

PACKAGE = Path(fr.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imports_of(path):
    """Yields the forestrs modules that a file imports, at the top or within a function."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("forestrs"):
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("forestrs.")
                yield name if name in MODULES else name.rpartition(".")[0]


@pytest.mark.parametrize("depth", [1, 2], ids=["packages", "modules"])
def test_imports_go_one_way(depth):
    def unit(module):
        """Shortens a module's name to its first `depth` parts."""
        return ".".join(module.split(".")[:depth])

    imports = {unit(module): set() for module in MODULES}
    for module, path in MODULES.items():
        imports[unit(module)] |= {*map(unit, imports_of(path))} - {unit(module), ""}
    # The sort raises CycleError if the imports form a cycle.
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index(unit("_input.schema")) < order.index(unit("tuning._search"))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_an_estimator_inherits_little(cls):
    assert len(cls.__mro__) <= 10
