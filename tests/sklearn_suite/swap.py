"""A pytest plugin that runs scikit-learn's installed tree and forest tests on our classes.

`differences.toml` gives the reason for each test function that does not pass. The run fails if an
unlisted function fails, or if one that is listed as public passes.
"""

import tomllib
from pathlib import Path

import forestrs as fr
import pytest
from sklearn import ensemble, tree

DIFFERENCES = tomllib.loads(Path(__file__).with_name("differences.toml").read_text("utf-8"))
# Whether every case of a test function has passed so far, by its name in differences.toml.
passes = {}


class ExtraTreeClassifier(fr.DecisionTreeClassifier):
    def __init__(self, **params):
        super().__init__(**{"splitter": "random", "max_features": "sqrt"} | params)


class ExtraTreeRegressor(fr.DecisionTreeRegressor):
    def __init__(self, **params):
        super().__init__(**{"splitter": "random"} | params)


def pytest_configure():
    for task in ("Classifier", "Regressor"):
        setattr(tree, f"DecisionTree{task}", getattr(fr, f"DecisionTree{task}"))
        setattr(tree, f"ExtraTree{task}", globals()[f"ExtraTree{task}"])
        for family in ("RandomForest", "ExtraTrees"):
            setattr(ensemble, family + task, getattr(fr, family + task))


def pytest_runtest_logreport(report):
    if not report.skipped and (report.when == "call" or report.failed):
        path, _, test = report.location
        parts = Path(path).stem, test.partition("[")[0]
        name = ".".join(part.removeprefix("test_") for part in parts)
        passes[name] = passes.get(name, True) and report.passed


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    private, public = (
        {name for names in DIFFERENCES[group].values() for name in names}
        for group in ("private", "public")
    )
    failed = {name for name, passed in passes.items() if not passed}
    unexpected = sorted(failed - private - public | (public & passes.keys() - failed))
    counted = passes.keys() - private
    pass_rate = len(counted - failed) / len(counted)
    print(
        f"\n{len(counted - failed)} of {len(counted)} public test functions pass: {pass_rate:.1%}"
    )
    print(f"Not as differences.toml says: {unexpected or 'none'}")
    session.exitstatus = int(bool(unexpected))
