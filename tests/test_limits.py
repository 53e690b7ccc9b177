"""Requests that are too large end in an exception, and awkward shapes work."""

import subprocess
import sys

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import ESTIMATORS, small, target_for

SCRIPT = """
import re, resource, numpy as np, forestrs as fr
x = np.random.default_rng(0).random((2_000_000, 2), np.float32)
y, few = x[:, 0].astype(float), x[:3000]
model = fr.RandomForestClassifier(2, n_jobs=2).fit(few, np.arange(3000))
size = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_AS, (size + (150 << 20),) * 2)
for call in [
    lambda: fr.DecisionTreeRegressor(n_jobs=2).fit(x, y),
    lambda: fr.RandomForestRegressor(10**6, n_jobs=2).fit(few, y[:3000]),
    lambda: fr.GradientBoostingRegressor(10**6, n_jobs=2).fit(few, y[:3000]),
    lambda: fr.GradientBoostingClassifier(n_jobs=2).fit(x, np.arange(len(x)) % 2000),
    lambda: model.predict_proba(x),
    lambda: fr.DecisionTreeClassifier(n_jobs=2).fit(x[:30000], np.arange(30000)),
]:
    try:
        call()
    except MemoryError:
        print("refused")
print(len(model.predict(few[:5])))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_what_cannot_fit_in_memory_is_a_memory_error():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, timeout=120)
    assert printed.split() == ["refused"] * 6 + ["5"]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_past_a_limit_is_refused(kind):
    with pytest.raises(ValueError, match="X has 2147483648 rows; give"):
        kind().fit(np.broadcast_to(0.0, (2**31, 1)), np.broadcast_to(0, 2**31))
    with pytest.raises(ValueError, match="X has 1073741824 columns; give"):
        kind().fit(sparse.csr_array((2, 2**30)), [0, 1])
    if hasattr(kind, "predict_proba"):
        with pytest.raises(ValueError, match="70000 classes, and the limit"):
            kind().fit(np.zeros((70_000, 1)), range(70_000))


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.filterwarnings("ignore:.*learns by heart")
def test_a_column_of_unique_strings_is_not_fatal(kind):
    x = np.random.default_rng(0).normal(size=4000)
    frame, y = (
        pd.DataFrame({"id": [f"row {row}" for row in range(4000)], "x": x}),
        target_for(kind, x),
    )
    model = small(kind).fit(frame, y)
    assert model.score(frame, y) > 0.8
    assert np.isfinite(model.score(frame.assign(id="new"), y))


def test_a_chain_deep_tree_saves_and_exports(tmp_path):
    x, y = np.arange(5000.0)[:, None], np.arange(5000) % 2
    fr.DecisionTreeClassifier().fit(x, y).save(tmp_path / "deep")
    tree = fr.load(tmp_path / "deep")
    assert (tree.get_depth(), tree.score(x, y)) == (4999, 1)
    assert tree.to_onnx().ByteSize() < 10**6
