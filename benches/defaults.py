"""Loss and time at every library's defaults, side by side.

Row i is held out in fold i % 4. Tables of over 20,000 rows use the first fold alone. Times are
the first fold's. --losses is a JSON file of the peers' losses by table, which saves most runs.
--dependent scores repeated, grouped and time-ordered rows against the family's second peer.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import dependent_rows
import forestrs as fr
import numpy as np
import pandas as pd
import r_tables
from workloads import Workload

Call = Callable[[Workload], Callable[[Any], Any]]


def read(name: str, folder: Path | None) -> tuple[pd.DataFrame, np.ndarray]:
    frame = r_tables.read(name) if "/" in name else pd.read_parquet(folder / f"{name}.parquet")
    y = frame.pop("target")
    return frame, y.cat.codes.to_numpy(np.int64) if y.dtype == "category" else y.to_numpy(float)


def fitted(module: Any, family: str, work: Workload, x: Any = None, **params: Any) -> Callable:
    model = getattr(module, family + ("Classifier" if work.n_classes else "Regressor"))(**params)
    model.fit(work.x if x is None else x, work.y)
    return model.predict_proba if work.n_classes else model.predict


def catboost(work: Workload) -> Callable:
    import catboost

    names = list(work.x.select_dtypes("category"))
    gappy = [name for name in names if work.x[name].hasnans or work.x_test[name].hasnans]

    def filled(x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(**{name: x[name].cat.codes for name in gappy}) if gappy else x

    quiet = {"verbose": 0, "allow_writing_files": False, "cat_features": names}
    predict = fitted(catboost, "CatBoost", work, filled(work.x), **quiet)
    return lambda x: predict(filled(x))


def lightgbm(work: Workload) -> Callable:
    import lightgbm

    return fitted(lightgbm, "LGBM", work, verbosity=-1)


def xgboost(work: Workload) -> Callable:
    import xgboost

    return fitted(xgboost, "XGB", work, enable_categorical=True)


def sklearn_forest(work: Workload) -> Callable:
    from sklearn import ensemble

    def coded(x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(**{name: x[name].cat.codes for name in x.select_dtypes("category")})

    predict = fitted(ensemble, "RandomForest", work, coded(work.x), random_state=0, n_jobs=-1)
    return lambda x: predict(coded(x))


def ydf_forest(work: Workload) -> Callable:
    import ydf

    ydf.verbose(0)
    task = ydf.Task.CLASSIFICATION if work.n_classes else ydf.Task.REGRESSION
    learner = ydf.RandomForestLearner("target", task=task, winner_take_all=False)

    def plain(x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(**{n: x[n].astype(object).fillna("") for n in x.select_dtypes("category")})

    model = learner.train(plain(work.x).assign(target=work.y))
    return lambda x: model.predict(plain(x))


# Each family's class loss, then ours, the peer to beat, and the other peers.
FAMILIES: dict[str, tuple[str, str, list[Call]]] = {
    "boosting": ("log", "GradientBoosting", [catboost, lightgbm, xgboost]),
    "forest": ("brier", "RandomForest", [sklearn_forest, ydf_forest]),
}


def measure(fit: Call, folds: list[Workload], class_loss: str) -> list[float]:
    """The mean loss, the seconds of a fit, and the microseconds to predict a row."""
    found = []
    for work in folds:
        start = time.perf_counter()
        predict, marks = fit(work), [time.perf_counter()]
        for _ in range(2):
            predicted = predict(work.x_test)
            marks.append(time.perf_counter())
        per_row = np.diff(marks).min() / len(predicted) * 1e6
        found.append([work.loss(predicted, class_loss), marks[0] - start, per_row])
    return [fmean(loss for loss, *_ in found), *found[0][1:]]


def folds_of(x: pd.DataFrame, y: np.ndarray, n_folds: int) -> list[Workload]:
    n_classes = int(y.max()) + 1 if y.dtype.kind == "i" else 0
    tests = [np.arange(len(y)) % 4 == fold for fold in range(1 if len(y) > 20_000 else n_folds)]
    return [Workload(x[~test], y[~test], x[test], y[test], n_classes) for test in tests]


def compare_on_dependent_rows(options: argparse.Namespace) -> None:
    class_loss, family, (_, peer, *_) = FAMILIES[options.family]
    sources = [dependent_rows.made_up()]
    sources += [dependent_rows.repeated(name, *read(name, options.data)) for name in options.tables]
    sources += [dependent_rows.in_time_order(path) for path in options.in_order]
    settings = [{}, {"early_stopping": True}] if options.family == "boosting" else [{}]
    print(f"{'against ' + peer.__name__:30}", *(f"{each or 'defaults'!s:>9}" for each in settings))
    for name, work in chain(*sources):
        theirs = work.loss(peer(work)(work.x_test), class_loss)
        fits = (fitted(fr, family, work, random_state=0, **each) for each in settings)
        ratios = (work.loss(predict(work.x_test), class_loss) / theirs for predict in fits)
        print(f"{name:30}", *(f"{ratio - 1:+9.1%}" for ratio in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("tables", nargs="*", help="default: all in --data, or else the unseen ones")
    parser.add_argument("--data", type=Path, help="a folder of Parquet tables")
    parser.add_argument("--tuning", action="store_true", help="the R tables that were tuned on")
    parser.add_argument("--losses", type=Path)
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--dependent", action="store_true", help="repeat the named tables' rows")
    parser.add_argument("--in-order", type=Path, nargs="*", default=[], help="tables in time order")
    options = parser.parse_args()
    if options.dependent:
        return compare_on_dependent_rows(options)
    class_loss, family, peers = FAMILIES[options.family]
    known = json.loads(options.losses.read_text()) if options.losses else {}
    names = list(r_tables.TUNING if options.tuning else r_tables.UNSEEN)
    if options.data:
        names = sorted(path.stem for path in options.data.glob("*.parquet"))
    print(" " * 24, "     loss  to peer  to best   fit s  faster      µs  faster")
    ratios = []
    for name in options.tables or names:
        folds = folds_of(*read(name, options.data), options.folds)
        ours = measure(lambda work: fitted(fr, family, work, random_state=0), folds, class_loss)
        theirs = measure(peers[0], folds[:1] if known else folds, class_loss)
        if known:
            losses = [known[name][peer.__name__]["loss"] for peer in peers]
        else:
            losses = [theirs[0], *(measure(peer, folds, class_loss)[0] for peer in peers[1:])]
        ratios.append(
            [ours[0] / losses[0], ours[0] / min(losses), theirs[1] / ours[1], theirs[2] / ours[2]]
        )
        peer, best, fit, predict = ratios[-1]
        print(f"{name:24}{ours[0]:10.5g}{peer - 1:+9.1%}{best - 1:+9.1%}", end="")
        print(f"{ours[1]:8.2f}{fit:8.1f}{ours[2]:8.2f}{predict:8.2f}", flush=True)
    peer, best, fit, predict = map(geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':34}{peer - 1:+9.1%}{best - 1:+9.1%}{fit:16.1f}{predict:16.2f}")


if __name__ == "__main__":
    main()
