"""Predicting single records and small frames, and the example service on a real server."""

import collections
import http.client
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support import ESTIMATORS, mixed_frame, outputs, small, target_for

X, Y = mixed_frame()
UNDATED = X.drop(columns="day")


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_record_in_any_form_gets_its_rows_prediction(cls):
    model, new = small(cls).fit(X, target_for(cls, Y)), mixed_frame(20, seed=1)[0]
    new.loc[3, "town"] = "unseen"
    predicted, all_outputs = model.predict(new), outputs(model, new)
    for row, as_tuple in enumerate(new.itertuples(index=False)):
        as_dict = {
            name: None if pd.isna(v) else v for name, v in reversed(as_tuple._asdict().items())
        }
        for record in (as_tuple, list(as_tuple), new.iloc[row], as_dict | {"extra": object()}):
            prediction = model.predict_one(record)
            assert (prediction, type(prediction)) == (predicted[row], type(predicted[row].item()))
            assert_array_equal(
                getattr(model, "predict_proba_one", model.predict_one)(record), all_outputs[row]
            )


@pytest.mark.parametrize("columns", [UNDATED.columns, ["normal", "incomplete"], ["count", "flag"]])
@pytest.mark.parametrize("container", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
def test_small_frames_agree_with_large_ones(columns, container):
    model = small(fr.GradientBoostingRegressor).fit(X[columns], Y)
    for n_rows in (0, 1, 9, 60):
        for frame in (X[columns], X[X.columns[::-1]]):
            assert_array_equal(model.predict(container(frame[:n_rows])), model.predict(X)[:n_rows])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"a": 1}, r"lacks columns of the model: \['b'\]"),
        (collections.defaultdict(float, a=1), "lacks columns"),
        ([1, "x", 2], "has 3 values, and the model needs 2"),
        ({"a": "1", "b": "x"}, "column 'a'.*now holds text"),
        ({"a": np.timedelta64(1, "s"), "b": "x"}, "column 'a'.*durations"),
        ({"a": 10**400, "b": "x"}, "column 'a'"),
        ({"a": 1, "b": 2}, "column 'b'.*holds 2"),
        ({"a": [1], "b": "x"}, "column 'a'"),
        ({"a": 1, "b": "z"}, "column 'b'.*did not see the level 'z'"),
        ("ab", "mapping or a sequence"),
    ],
)
def test_a_bad_record_is_named_in_the_error(record, message):
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    model = fr.DecisionTreeRegressor(on_unknown="raise").fit(frame, [0, 1])
    with pytest.raises((TypeError, ValueError), match=message):
        model.predict_one(record)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_few_rows_start_no_threads_and_limits_are_honoured():
    code = f"""
import os, numpy as np, forestrs as fr
model = fr.load({str(Path(__file__).parent / "data/models/v1-binary.frs")!r})
if not os.fork():
    model.predict_one([1, 2, 3, 4, "red", None, True])
    print(len(os.listdir("/proc/self/task")))
    os.environ["OMP_NUM_THREADS"] = "1"
    print(fr._native.count_threads(None))
    del os.environ["OMP_NUM_THREADS"]
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(fr._native.count_threads(None))
else:
    os.wait()
"""
    assert (
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", code]).split() == [b"1"] * 3
    )


@pytest.mark.skipif(os.name != "posix", reason="gunicorn forks")
def test_the_example_service_under_gunicorn(tmp_path):
    model = fr.RandomForestRegressor(50).fit(UNDATED, Y)
    model.save(tmp_path / "model.frs")
    records = json.loads(mixed_frame(3000, seed=1)[0][UNDATED.columns].to_json(orient="records"))
    expected = model.predict(pd.DataFrame(records)).tolist()

    def post(path, body):
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        try:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def is_right(row):
        if row % 20:
            return post("/predict", records[row]) == (200, expected[row])
        return post("/predict_many", records[row:]) == (200, expected[row:])

    # The socket listens before gunicorn starts, so early requests wait for its workers.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload -w 2 -k uvicorn_worker.UvicornWorker -b fd://{listener.fileno()}"
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", "service:app", *options.split()],
            cwd=Path(__file__).parents[1] / "examples",
            env=os.environ | {"MODEL": str(tmp_path / "model.frs"), "HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
        )
        try:
            with ThreadPoolExecutor(8) as clients:
                assert all(clients.map(is_right, range(200)))
            status, answer = post("/predict", records[0] | {"normal": "high"})
            assert status == 422
            assert "'normal'" in answer["detail"]
        finally:
            server.terminate()
            server.wait(60)
