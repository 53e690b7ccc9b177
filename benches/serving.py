"""Time small predictions, saving, loading and the import against peers, on one workload."""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import boosting
import forestrs as fr
import forests
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import workloads
from measure import settled_memory_mb

# A function to time, and the inputs that it cycles through.
Call = tuple[Callable[[Any], Any], Sequence[Any]]
ROUNDS = 5
SECONDS_PER_ROUND = 0.1


def compare(title: str, calls: dict[str, Call]) -> None:
    """Times the calls in interleaved rounds, and prints ours and the fastest peer's."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, (call, inputs) in calls.items():
            end = time.perf_counter() + SECONDS_PER_ROUND
            while (start := time.perf_counter()) < end:
                call(inputs[len(times[name]) % len(inputs)])
                times[name].append(time.perf_counter() - start)
    medians = {name: np.median(each) for name, each in times.items()}
    peer = min((name for name in calls if not name.startswith("forestrs")), key=medians.get)
    for name in (name for name in calls if name.startswith(("forestrs", "onnxruntime@1", peer))):
        p50, p99 = np.percentile(times[name], [50, 99]) * 1e6
        print(f"{title:26}{name:22}{p50:10.1f}{p99:10.1f}{medians[peer] / medians[name]:7.2f}")


def onnx_predictor(graph: Any, threads: int) -> Callable[[Any], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Logs only errors.
    # Otherwise onnxruntime's idle threads would spin, and slow the library that is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    dtype = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    return lambda x: session.run(None, {"X": np.asarray(x, dtype)})


def lignum_predictors(lightgbm_model: Any) -> dict[str, Callable]:
    """Returns lignum's interpreter and its compiled form of the model, which needs a C compiler."""
    import lignum

    with tempfile.TemporaryDirectory() as folder:
        text, library = f"{folder}/model.txt", f"{folder}/model.so"
        lightgbm_model.save_model(text)
        lignum.load(text).compile(library=library)
        compiled = lignum.load(text, compiled=library)
        return {"lignum": lignum.load(text).predict, "lignum-compiled": compiled.predict}


def time_small_calls(title: str, ours: Any, peers: dict[str, Callable], x: np.ndarray) -> None:
    names = ours.feature_names_in_.tolist()
    predict = getattr(ours, "predict_proba", ours.predict)
    for size in (1, 4, 16, 64, 1000):
        batches = [x[start : start + size] for start in range(0, len(x) - size + 1, size)][:2000]
        calls = {name: (call, batches) for name, call in ({"forestrs": predict} | peers).items()}
        if size == 1:
            records = [dict(zip(names, row.tolist(), strict=True)) for (row,) in batches]
            calls["forestrs predict_one"] = ours.predict_one, records
        compare(f"{title}, {size} rows", calls)
    for library, make in [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]:
        frames = [make(dict(zip(names, row[:, None], strict=True))) for row in x[:500]]
        by_array = {name: lambda f, call=call: call(f.to_numpy()) for name, call in peers.items()}
        calls = {name: (call, frames) for name, call in ({"forestrs": predict} | by_array).items()}
        compare(f"{title}, {library} row", calls)


def time_files(ours: Any, theirs: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "ours"), Path(folder, "theirs")
        start = time.perf_counter()
        ours.save(paths[0])
        print(f"save: {time.perf_counter() - start:.2f} s")
        paths[1].write_bytes(pickle.dumps(theirs, 5))

        def unpickle(path: Path) -> Any:
            with path.open("rb") as file:
                return pickle.load(file)

        compare("forest, load", {"forestrs": (fr.load, paths[:1]), "pickle": (unpickle, paths[1:])})
        sizes = [path.stat().st_size / 2**20 for path in paths]
        print(f"file: {sizes[0]:.1f} MB against {sizes[1]:.1f}, {sizes[0] / sizes[1]:.1%}")


def import_ms() -> float:
    code = "import numpy; from time import time; t = time(); import forestrs; print(time() - t)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))


def memory_growth_mb(model: Any, x: np.ndarray) -> float:
    """Returns how much memory grows over a million small calls, after a warm-up."""
    record, readings = x[0].tolist(), []
    for n_calls in (10_000, 500_000):
        for _ in range(n_calls):
            model.predict_one(record)
            model.predict(x[:1])
        readings.append(settled_memory_mb())
    return readings[1] - readings[0]


def main() -> None:
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    work = workloads.load(options.workload, options.data, Path())
    threads = options.threads
    named = workloads.Workload(**vars(work) | {"x": pd.DataFrame(work.x).add_prefix("x")})
    print(f"{'':48}{'p50 µs':>10}{'p99 µs':>10}{'ratio':>7}")

    booster = boosting.forestrs(named, None)[0]
    lightgbm_model, predict = boosting.lightgbm(work, threads)
    graph = convert_lightgbm(
        lightgbm_model, None, [("X", FloatTensorType([None, work.x.shape[1]]))], zipmap=False
    )
    peers = {"lightgbm": predict, "hessboost": boosting.hessboost(work, threads)[1]}
    peers |= {f"onnxruntime@{n}": onnx_predictor(graph, n) for n in {1, threads}}
    peers |= lignum_predictors(lightgbm_model)
    time_small_calls("booster", booster, peers, work.x_test)

    forest = forests.forestrs(named, None)[0]
    theirs = forests.scikit_learn(work, threads)[0]
    # onnxruntime runs our own forest, because skl2onnx cannot import scikit-learn 1.10.
    graph = forest.to_onnx()
    peers = {"intelex": forests.intelex(work, threads)[1]}
    peers |= {f"onnxruntime@{n}": onnx_predictor(graph, n) for n in {1, threads}}
    time_small_calls("forest", forest, peers, work.x_test)
    time_files(forest, theirs)
    print(f"import: {import_ms():.1f} ms beyond NumPy's")
    print(f"memory over a million calls: {memory_growth_mb(booster, work.x_test):+.2f} MB")


if __name__ == "__main__":
    main()
