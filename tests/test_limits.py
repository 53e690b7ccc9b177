"""Requests that are too large end in an exception, and awkward shapes work."""

import io
import os
import subprocess
import sys
import zlib

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import ESTIMATORS, small, target_for

OVERSIZED_CALLS = """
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
    printed = subprocess.check_output(
        [sys.executable, "-c", OVERSIZED_CALLS], text=True, timeout=120
    )
    assert printed.split() == ["refused"] * 6 + ["5"]


MANY_THREADS = """
import re, resource, numpy as np, forestrs as fr
x = np.random.default_rng(0).random((200_000, 4), np.float32)
y = x[:, 0].astype(float)
params = {"max_depth": 3, "n_jobs": 64}
fr.BaggedTreesRegressor(64, **params).fit(x[:2000], y[:2000])
size = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_AS, (size + (700 << 20),) * 2)
for model in [
    fr.RandomForestRegressor(2, **params),
    fr.ExtraTreesRegressor(64, **params),
    fr.DecisionTreeRegressor(ccp_alpha="cv", cv=4, **params),
    fr.GradientBoostingRegressor(1, learning_rate=1, max_bins=None, **params),
]:
    print(model.fit(x, y).score(x, y) > 0.5)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_many_threads_do_not_make_a_fit_too_large():
    # glibc would reserve address space for each thread that allocates.
    environment = os.environ | {"MALLOC_ARENA_MAX": "2"}
    printed = subprocess.check_output(
        [sys.executable, "-c", MANY_THREADS], text=True, env=environment
    )
    assert printed.split() == ["True"] * 4


def varint(number):
    """Encodes a number as model files do: seven bits in each byte, the lowest bits first."""
    groups = [number >> shift & 127 for shift in range(0, number.bit_length(), 7)] or [0]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def with_huge_level(n_levels):
    """Returns a booster's file, edited so that its split lists the last of `n_levels` levels."""
    model = fr.GradientBoostingRegressor(1, min_samples_leaf=1, categorical_features=[0])
    model.fit(np.r_[0:200, 0:200][:, None], np.r_[0:200, 0:200] == 199).save(file := io.BytesIO())
    body = file.getvalue()[24:-4]
    # The first edit sets the feature's number of levels. The second replaces the level that the
    # split lists, which is stored in 8 bits, with one in 32 bits.
    for old, new in [
        (b"}\1\1" + varint(200), b"}\1\1" + varint(n_levels)),
        (b"\1\x08\1\xc7", b"\1\x20\4" + (n_levels - 1).to_bytes(4, "little")),
    ]:
        assert body.count(old) == 1
        body = body.replace(old, new)
    header = file.getvalue()[:12] + (len(body) + 28).to_bytes(8, "little")
    return b"".join(part + zlib.crc32(part).to_bytes(4, "little") for part in (header, body))


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
@pytest.mark.parametrize("n_levels", [2**30, 2**32 - 1])
def test_a_small_file_cannot_ask_for_gigabytes(n_levels):
    script = """
import resource, sys, forestrs as fr
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
fr.load(sys.stdin.buffer)
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.run(
        [sys.executable, "-c", script],
        input=with_huge_level(n_levels),
        capture_output=True,
        env=environment,
    )
    assert b"ValueError: cannot load the model" in process.stderr


DAEMON_THREADS = """
import datetime, threading, time, numpy as np, pandas as pd, forestrs as fr
days = pd.DataFrame({"day": pd.date_range("2020", periods=50), "town": ["a", "b"] * 25})
model, x = fr.DecisionTreeRegressor().fit(days, range(50)), np.random.rand(20_000, 4)
forest = fr.ExtraTreesRegressor(5).fit(x, x[:, 0])

def repeat(call):
    while True:
        call()

for call in [
    lambda: model.predict_one({"day": datetime.date(2020, 1, 9), "town": "c"}),
    lambda: fr.GradientBoostingRegressor(5000).fit(x, x[:, 0]),
    lambda: forest.shap_values(x),
    lambda: forest.predict(x),
]:
    threading.Thread(target=repeat, args=[call], daemon=True).start()

class DelaysExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

last = DelaysExit()
time.sleep(0.3)
"""


def test_the_interpreter_exits_cleanly_while_daemon_threads_call():
    process = subprocess.run([sys.executable, "-c", DAEMON_THREADS], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_too_many_rows_columns_or_classes_are_refused(cls):
    with pytest.raises(ValueError, match="X has 2147483648 rows; give"):
        cls().fit(np.broadcast_to(0.0, (2**31, 1)), np.broadcast_to(0, 2**31))
    with pytest.raises(ValueError, match="X has 1073741824 columns; give"):
        cls().fit(sparse.csr_array((2, 2**30)), [0, 1])
    if hasattr(cls, "predict_proba"):
        with pytest.raises(ValueError, match="70000 classes, and the limit"):
            cls().fit(np.zeros((70_000, 1)), range(70_000))


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.filterwarnings("ignore:.*learns by heart")
def test_a_column_of_unique_strings_is_not_fatal(cls):
    x = np.random.default_rng(0).normal(size=4000)
    frame = pd.DataFrame({"id": [f"row {row}" for row in range(4000)], "x": x})
    y = target_for(cls, x)
    model = small(cls).fit(frame, y)
    assert model.score(frame, y) > 0.8
    assert np.isfinite(model.score(frame.assign(id="new"), y))


def test_a_tree_as_deep_as_it_has_rows_saves_and_exports(tmp_path):
    x, y = np.arange(5000.0)[:, None], np.arange(5000) % 2
    fr.DecisionTreeClassifier().fit(x, y).save(tmp_path / "deep")
    tree = fr.load(tmp_path / "deep")
    assert (tree.get_depth(), tree.score(x, y)) == (4999, 1)
    assert tree.to_onnx().ByteSize() < 10**6
