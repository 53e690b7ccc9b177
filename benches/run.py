"""Time forestrs against its peers, through Python. It needs Linux, to read memory from /proc.

A suite is a module in this folder. Its LIBRARIES maps each library to a function that takes a
workload and a number of threads, fits a model, and returns it with its prediction function. It also
lists its WORKLOADS, the CLASS_LOSS that scores classifiers, and LOSS_REFERENCE, the library whose
loss the others are compared with.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

import workloads

SUITES = ["forests", "extra_trees", "trees", "pruning", "boosting", "tuning"]
TIMES = ["fit_s", "predict_us"]
# A peer is timed again only if it is within this factor of the fastest peer, to fit or to predict.
RETIME_WITHIN_FACTOR = 1.5

Result = dict[str, float]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("workloads", nargs="*", help="tables, each optionally with :frame, :float64 or :fortran")
    add("--data", type=Path, help="a folder of Parquet tables, each with a `target` column")
    add("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    add(
        "--libraries",
        nargs="+",
        help="default: all. forestrs@1 is one thread; forestrs@avx2 forces an instruction set",
    )
    add(
        "--python",
        nargs=2,
        action="append",
        default=[],
        metavar=("LIBRARY", "PATH"),
        help="another interpreter for a peer that has no build for this one",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=2, help="interleaved rounds; the least time counts")
    add("--chart", type=Path, help="an SVG file for a chart of the speed-ups")
    return parser.parse_args()


def measure(options: argparse.Namespace, library_spec: str, workload: str) -> Result | None:
    """Runs measure.py once, for a library such as `lightgbm`, `forestrs@1` or `forestrs@avx2`."""
    library, _, variant = library_spec.partition("@")
    threads = variant if variant.isdigit() else str(options.threads)
    environment = {**os.environ, "OMP_NUM_THREADS": threads, "RAYON_NUM_THREADS": threads}
    if variant and not variant.isdigit():
        environment["FORESTRS_SIMD"] = variant
    script = Path(__file__).with_name("measure.py")
    arguments = [options.suite, library, workload, threads, options.data, options.fashion]
    command = [dict(options.python).get(library, sys.executable), script, *map(str, arguments)]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if run.returncode:
        print(f"  {library_spec} failed: {run.stderr.strip().splitlines()[-1:]}")
        return None
    return json.loads(run.stdout.splitlines()[-1])


def fastest_peer(results: dict[str, Result], time: str) -> float | None:
    peers = [row[time] for name, row in results.items() if not name.startswith("forestrs")]
    return min(peers, default=None)


def measure_all(
    options: argparse.Namespace, library_specs: list[str], workload: str
) -> dict[str, Result]:
    """Measures the libraries in interleaved rounds, and keeps each one's least times."""
    results = {name: row for name in library_specs if (row := measure(options, name, workload))}
    for _ in range(options.rounds - 1):
        for name, best in results.items():
            is_close = (best[t] <= RETIME_WITHIN_FACTOR * fastest_peer(results, t) for t in TIMES)
            if name.startswith("forestrs") or any(is_close):
                again = measure(options, name, workload) or best
                best.update({time: min(best[time], again[time]) for time in TIMES})
    return results


def report(results: dict[str, Result], reference: str) -> dict[str, list[float]]:
    """Print one workload's table, and return each library's speed-ups over the fastest peer."""
    speed_ups = {}
    print(f"  {'':24}{'fit s':>9}{'ratio':>7}{'µs/row':>9}{'ratio':>7}", end="")
    print(f"{'loss':>11}{'vs ref':>8}{'peak MB':>9}{'model MB':>9}")
    for name, row in results.items():
        fit, predict = ((fastest_peer(results, t) or row[t]) / row[t] for t in TIMES)
        excess = row["loss"] / results.get(reference, row)["loss"] - 1
        print(f"  {name:24}{row['fit_s']:9.4f}{fit:7.2f}{row['predict_us']:9.3f}", end="")
        print(f"{predict:7.2f}{row['loss']:11.5g}{excess:+8.1%}", end="")
        print(f"{row['peak_mb']:9.1f}{row['model_mb']:9.1f}", flush=True)
        speed_ups[name] = [fit, predict]
    return speed_ups


def main() -> None:
    options = parse_arguments()
    suite = importlib.import_module(options.suite)
    library_specs = options.libraries or list(suite.LIBRARIES)
    speed_ups = {}
    for workload in options.workloads or suite.WORKLOADS:
        if not workloads.available(workload, options.data, options.fashion):
            print(f"{workload}: not found; see --data and --fashion")
            continue
        print(workload, flush=True)
        results = measure_all(options, library_specs, workload)
        speed_ups[workload] = report(results, suite.LOSS_REFERENCE)
        if results:
            print(f"  the table is {next(iter(results.values()))['table_mb']:.1f} MB as float32")
    for name in (name for name in library_specs if name.startswith("forestrs")):
        ratios = [row[name] for row in speed_ups.values() if name in row]
        for label, column in zip(["fit", "predict"], zip(*ratios, strict=True), strict=False):
            mean, least = geometric_mean(column), min(column)
            print(f"{name} {label}: {mean:.2f}x by geometric mean, {least:.2f}x at least")
    if options.chart:
        import chart

        chart.update(options.chart, options.suite, {w: r["forestrs"] for w, r in speed_ups.items()})


if __name__ == "__main__":
    main()
