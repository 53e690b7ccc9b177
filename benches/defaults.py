"""Compare loss and time with every library at its default settings.

Row i is held out in fold i % 4. Tables of over 20,000 rows use only the first fold, and times
always come from the first fold. --losses names a JSON file of the peers' losses by table, which
saves most of their fits. --dependent instead scores repeated, grouped and time-ordered rows against
the second peer: LightGBM for boosting, and YDF for forests.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import dependent_rows
import forestrs as fr
import numpy as np
import pandas as pd
import r_tables
from workloads import Workload

# Fits a model on a workload, and returns the model's prediction function.
Fit = Callable[[Workload], Callable[[Any], Any]]
# A table with more rows than this uses one fold, which keeps the run short.
MAX_ROWS_FOR_ALL_FOLDS = 20_000


class Family(NamedTuple):
    class_loss: str
    # The name of the forestrs estimator, without "Classifier" or "Regressor".
    estimator: str
    # The first peer is the one to beat.
    peers: list[Fit]


class Measurement(NamedTuple):
    loss: float
    fit_s: float
    predict_us: float


def read(name: str, folder: Path | None) -> tuple[pd.DataFrame, np.ndarray]:
    frame = r_tables.read(name) if "/" in name else pd.read_parquet(folder / f"{name}.parquet")
    y = frame.pop("target")
    return frame, y.cat.codes.to_numpy(np.int64) if y.dtype == "category" else y.to_numpy(float)


def fit_predictor(
    module: Any, estimator: str, work: Workload, x: Any = None, **params: Any
) -> Callable:
    """Fits the module's classifier or regressor, and returns its prediction function."""
    model = getattr(module, estimator + ("Classifier" if work.n_classes else "Regressor"))(**params)
    model.fit(work.x if x is None else x, work.y)
    return model.predict_proba if work.n_classes else model.predict


def catboost(work: Workload) -> Callable:
    import catboost

    names = list(work.x.select_dtypes("category"))
    # CatBoost refuses missing values in categorical columns, so those get integer codes.
    with_missing = [name for name in names if work.x[name].hasnans or work.x_test[name].hasnans]

    def filled(x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(**{name: x[name].cat.codes for name in with_missing}) if with_missing else x

    quiet = {"verbose": 0, "allow_writing_files": False, "cat_features": names}
    predict = fit_predictor(catboost, "CatBoost", work, filled(work.x), **quiet)
    return lambda x: predict(filled(x))


def lightgbm(work: Workload) -> Callable:
    import lightgbm

    return fit_predictor(lightgbm, "LGBM", work, verbosity=-1)


def xgboost(work: Workload) -> Callable:
    import xgboost

    return fit_predictor(xgboost, "XGB", work, enable_categorical=True)


def sklearn_forest(work: Workload) -> Callable:
    from sklearn import ensemble

    def coded(x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(**{name: x[name].cat.codes for name in x.select_dtypes("category")})

    predict = fit_predictor(
        ensemble, "RandomForest", work, coded(work.x), random_state=0, n_jobs=-1
    )
    return lambda x: predict(coded(x))


def ydf_forest(work: Workload) -> Callable:
    import ydf

    ydf.verbose(0)
    task = ydf.Task.CLASSIFICATION if work.n_classes else ydf.Task.REGRESSION
    learner = ydf.RandomForestLearner("target", task=task, winner_take_all=False)

    def as_text(x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(**{n: x[n].astype(object).fillna("") for n in x.select_dtypes("category")})

    model = learner.train(as_text(work.x).assign(target=work.y))
    return lambda x: model.predict(as_text(x))


FAMILIES = {
    "boosting": Family("log", "GradientBoosting", [catboost, lightgbm, xgboost]),
    "forest": Family("brier", "RandomForest", [sklearn_forest, ydf_forest]),
}


def measure(fit: Fit, folds: list[Workload], class_loss: str) -> Measurement:
    """Returns the mean loss over the folds, and the first fold's times to fit and predict a row."""
    by_fold = []
    for work in folds:
        start = time.perf_counter()
        predict = fit(work)
        timestamps = [time.perf_counter()]
        for _ in range(2):
            predicted = predict(work.x_test)
            timestamps.append(time.perf_counter())
        fit_s = timestamps[0] - start
        predict_us = np.diff(timestamps).min() / len(predicted) * 1e6
        by_fold.append(Measurement(work.loss(predicted, class_loss), fit_s, predict_us))
    return by_fold[0]._replace(loss=fmean(fold.loss for fold in by_fold))


def folds_of(x: pd.DataFrame, y: np.ndarray, n_folds: int) -> list[Workload]:
    n_classes = int(y.max()) + 1 if y.dtype.kind == "i" else 0
    if len(y) > MAX_ROWS_FOR_ALL_FOLDS:
        n_folds = 1
    tests = [np.arange(len(y)) % 4 == fold for fold in range(n_folds)]
    return [Workload(x[~test], y[~test], x[test], y[test], n_classes) for test in tests]


def compare_on_dependent_rows(options: argparse.Namespace) -> None:
    class_loss, estimator, peers = FAMILIES[options.family]
    peer = peers[1]
    sources = [dependent_rows.synthetic()]
    sources += [dependent_rows.repeated(name, *read(name, options.data)) for name in options.tables]
    sources += [dependent_rows.in_time_order(path) for path in options.in_order]
    settings = [{}, {"early_stopping": True}] if options.family == "boosting" else [{}]
    print(f"{'against ' + peer.__name__:30}", *(f"{each or 'defaults'!s:>9}" for each in settings))
    for name, work in chain(*sources):
        theirs = work.loss(peer(work)(work.x_test), class_loss)
        fits = (fit_predictor(fr, estimator, work, random_state=0, **each) for each in settings)
        ratios = (work.loss(predict(work.x_test), class_loss) / theirs for predict in fits)
        print(f"{name:30}", *(f"{ratio - 1:+9.1%}" for ratio in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument(
        "tables", nargs="*", help="default: all in --data, or else the unseen R tables"
    )
    parser.add_argument("--data", type=Path, help="a folder of Parquet tables")
    parser.add_argument(
        "--tuning", action="store_true", help="use the R tables the defaults were tuned on"
    )
    parser.add_argument("--losses", type=Path)
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--dependent", action="store_true", help="repeat the named tables' rows")
    parser.add_argument("--in-order", type=Path, nargs="*", default=[], help="tables in time order")
    options = parser.parse_args()
    if options.dependent:
        return compare_on_dependent_rows(options)
    class_loss, estimator, peers = FAMILIES[options.family]
    saved_losses = json.loads(options.losses.read_text()) if options.losses else {}
    names = list(r_tables.TUNING if options.tuning else r_tables.UNSEEN)
    if options.data:
        names = sorted(path.stem for path in options.data.glob("*.parquet"))
    print(" " * 24, "     loss  to peer  to best   fit s  faster      µs  faster")
    ratios = []
    for name in options.tables or names:
        folds = folds_of(*read(name, options.data), options.folds)
        ours = measure(
            lambda work: fit_predictor(fr, estimator, work, random_state=0), folds, class_loss
        )
        theirs = measure(peers[0], folds[:1] if saved_losses else folds, class_loss)
        if saved_losses:
            losses = [saved_losses[name][peer.__name__]["loss"] for peer in peers]
        else:
            losses = [theirs.loss, *(measure(peer, folds, class_loss).loss for peer in peers[1:])]
        to_peer, to_best = ours.loss / losses[0], ours.loss / min(losses)
        fit, predict = theirs.fit_s / ours.fit_s, theirs.predict_us / ours.predict_us
        ratios.append([to_peer, to_best, fit, predict])
        print(f"{name:24}{ours.loss:10.5g}{to_peer - 1:+9.1%}{to_best - 1:+9.1%}", end="")
        print(f"{ours.fit_s:8.2f}{fit:8.1f}{ours.predict_us:8.2f}{predict:8.2f}", flush=True)
    to_peer, to_best, fit, predict = map(geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':34}{to_peer - 1:+9.1%}{to_best - 1:+9.1%}{fit:16.1f}{predict:16.2f}")


if __name__ == "__main__":
    main()
