"""Time SHAP, importance, dependence and quantiles against peers, and check interval coverage."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boosting
import defaults
import forestrs as fr
import forests
import numpy as np
import pandas as pd
import workloads
from measure import least_time, timed
from sklearn import inspection, metrics

THREADS = 2


def compare(
    title: str, ours: Callable[[], Any], peers: dict[str, Callable[[], Any]], work_ratio: int = 1
) -> None:
    """Prints our time and the peers'. Our call does `work_ratio` times as much work as theirs."""
    our_time = least_time(ours, timed(ours)[0]) / work_ratio
    times = {name: least_time(call, timed(call)[0]) for name, call in peers.items()}
    shown = ", ".join(f"{name} {seconds:.4g} s" for name, seconds in times.items())
    print(
        f"{title:28}{our_time:10.4g} s {min(times.values()) / our_time:7.1f}x   {shown}", flush=True
    )


def shap_of_boosters(work: workloads.Workload) -> None:
    import xgboost
    from woodelf import WoodelfExplainer

    ours, theirs = (fit(work, THREADS)[0] for fit in (boosting.forestrs, boosting.xgboost))
    for x in (work.x_test[:10_000], work.x_test[:1]):
        peers = {"xgboost": lambda x=x: theirs.predict(xgboost.DMatrix(x), pred_contribs=True)}
        if len(x) > 1:
            peers["woodelf"] = lambda x=x: WoodelfExplainer(theirs).shap_values(
                pd.DataFrame(x), verbose=False
            )
        compare(f"SHAP, booster, {len(x)} rows", lambda x=x: ours.shap_values(x), peers)


def explanations_of_forests(work: workloads.Workload) -> None:
    import shap

    ours, theirs = (fit(work, THREADS)[0] for fit in (forests.forestrs, forests.scikit_learn))
    x, y, explainer = work.x_test[:5000], work.y_test[:5000], shap.TreeExplainer(theirs)
    peer = {"shap": lambda: explainer.shap_values(x[:4], check_additivity=False)}
    compare("SHAP, forest, 4 rows", lambda: ours.shap_values(x[:256]), peer, work_ratio=256 // 4)
    compare(
        "permutation importance",
        lambda: fr.permutation_importance(ours, x, y),
        {"scikit-learn": lambda: inspection.permutation_importance(theirs, x, y)},
    )
    column = int(ours.feature_importances_.argmax())
    options = {"X": x.astype(float), "features": [column], "grid_resolution": 50}
    compare(
        "partial dependence",
        lambda: fr.partial_dependence(ours, **options),
        {"scikit-learn": lambda: inspection.partial_dependence(theirs, **options, kind="both")},
    )


def quantiles(work: workloads.Workload) -> None:
    from quantile_forest import RandomForestQuantileRegressor

    levels = [0.05, 0.5, 0.95]
    params = {"max_features": 1 / 3, "n_jobs": THREADS, "random_state": 0}
    ours = fr.RandomForestRegressor(keep_targets=True, **params)
    theirs = RandomForestQuantileRegressor(**params)
    compare(
        "quantiles, fit",
        lambda: ours.fit(work.x, work.y),
        {"peer": lambda: theirs.fit(work.x, work.y)},
    )
    calls = [
        lambda: ours.predict_quantiles(work.x_test, levels),
        lambda: theirs.predict(work.x_test, levels),
    ]
    compare("quantiles, predict", calls[0], {"peer": calls[1]})
    pinball = [
        sum(
            metrics.mean_pinball_loss(work.y_test, q, alpha=a)
            for q, a in zip(call().T, levels, strict=True)
        )
        for call in calls
    ]
    print(f"pinball loss against quantile-forest's: {pinball[0] / pinball[1] - 1:+.1%}")


def coverage(folder: Path) -> None:
    for path in sorted(folder.glob("*.parquet")):
        covered = []
        for work in defaults.folds_of(*defaults.read(path.stem, folder), 4):
            if not work.n_classes:
                forest = fr.RandomForestRegressor(oob_score=True, random_state=0)
                forest.fit(work.x, work.y)
                low, high = forest.predict_interval(work.x_test).T
                covered += list((low <= work.y_test) & (work.y_test <= high))
        if covered:
            print(f"90% intervals cover {np.mean(covered):.1%} on {path.stem}")


def main() -> None:
    parts = {
        "boosters": shap_of_boosters,
        "forests": explanations_of_forests,
        "quantiles": quantiles,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*parts, "coverage"])
    parser.add_argument("workload", nargs="?", default="dense-50k")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    if options.part == "coverage":
        coverage(options.data)
    else:
        parts[options.part](workloads.load(options.workload, options.data, Path()))


if __name__ == "__main__":
    main()
