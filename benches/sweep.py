"""Time each family's fit and prediction on tables of many shapes, and the other public calls.

Each figure is the fastest peer's time divided by ours. forestrs is timed on arrays, pandas and
polars. Peers always get an array, or a pandas frame if the table has text. The tables are
synthetic, and nothing was tuned on them.
"""

import argparse
import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import forestrs as fr
import hessboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import sklearnex.ensemble
from forestrs import _native
from sklearn import ensemble, linear_model, model_selection, tree

REPEAT_FOR_SECONDS = 0.15
# From this size, scikit-learn's forests are left out and a single tree gets a depth of three.
HUGE_TABLE_ROWS = 10**6


class Shape(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int
    n_trees: int
    # "weights", "missing" or "text", if the table has one of those.
    has: str = ""


SHAPES = {
    "200 rows": Shape(200, 10, 0, 100),
    "3,000 rows": Shape(3000, 60, 2, 100),
    "3 columns": Shape(100_000, 3, 2, 20),
    "5 million rows": Shape(5_000_000, 6, 2, 4),
    "20,000 columns": Shape(400, 20_000, 2, 10),
    "200 classes": Shape(10_000, 12, 200, 10),
    "weights": Shape(30_000, 20, 0, 20, "weights"),
    "missing": Shape(30_000, 20, 3, 20, "missing"),
    "text": Shape(30_000, 12, 2, 20, "text"),
}


def table(shape: Shape, seed: int) -> tuple[Any, np.ndarray, Any]:
    """Returns X, y and the weights. Columns are log-normal, integer and normal in turn."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((shape.n_rows, shape.n_columns))
    y = np.abs(x[:, 0]) * x[:, 1] + np.tanh(x[:, 2:9].sum(axis=1)) + rng.normal(0, 0.4, len(x))
    x[:, ::3], x[:, 1::3] = np.exp(x[:, ::3]), (3 * x[:, 1::3]).round()
    if shape.n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, shape.n_classes) / shape.n_classes))
    if shape.has == "missing":
        x[rng.random(x.shape) < 0.1] = np.nan
    if shape.has == "text":
        x = pd.DataFrame(x).add_prefix("x")
        for name, levels_per_unit in {"x1": 0.2, "x2": 20, "x4": 1, "x5": 0.5, "x8": 3}.items():
            x[name] = "level_" + (x[name] * levels_per_unit).round().astype(int).astype(str)
    return x, y, rng.lognormal(size=len(y)) if shape.has == "weights" else None


def containers(x: Any) -> dict[str, Any]:
    """Returns the table in each container. The array is None for a table with text."""
    frame = x if isinstance(x, pd.DataFrame) else pd.DataFrame(x).add_prefix("x")
    return {"array": None if frame is x else x, "pandas": frame, "polars": pl.from_pandas(frame)}


def seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    """Returns the least time of repeated calls, and the last call's result."""
    times = []
    while sum(times) < REPEAT_FOR_SECONDS:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def categories(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x
    return x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))


def codes(x: Any) -> Any:
    if isinstance(x := categories(x), np.ndarray):
        return x
    return x.assign(**{name: x[name].cat.codes for name in x.select_dtypes("category")}).to_numpy()


def estimator(module: Any, family: str, convert: Callable, shape: Shape, **params: Any) -> Callable:
    """Returns a function that fits a model and gives back its prediction function."""

    def fit(x: Any, y: Any, weights: Any) -> Callable:
        model = getattr(module, family + ("Classifier" if shape.n_classes else "Regressor"))
        model = model(**params).fit(convert(x), y, sample_weight=weights)
        return lambda x: (model.predict_proba if shape.n_classes else model.predict)(convert(x))

    return fit


def fit_hessboost(shape: Shape, x: Any, y: Any, weights: Any) -> Callable:
    params = {"eta": 0.1, "tree_method": "hist", "grow_policy": "lossguide", "max_bin": 255}
    params |= {"max_leaves": 31, "max_depth": 0, "objective": "reg:squarederror"}
    if shape.n_classes == 2:
        params["objective"] = "binary:logistic"
    elif shape.n_classes:
        params |= {"objective": "multi:softprob", "num_class": shape.n_classes}
    data = hessboost.DMatrix(codes(x), y, weight=weights)
    model = hessboost.train(params, data, shape.n_trees, verbose_eval=False)
    return lambda x: model.predict(codes(x))


def fit_functions(shape: Shape) -> dict[str, list[Callable]]:
    """Returns each family's fit functions: ours first, and then the peers'."""
    ours, theirs = (
        partial(estimator, shape=shape, convert=convert) for convert in (lambda x: x, codes)
    )
    trees = {"n_estimators": shape.n_trees, "n_jobs": -1}
    forest = trees | {"max_features": "sqrt" if shape.n_classes else 1 / 3}
    # intelex takes no missing values, and scikit-learn is too slow for millions of rows.
    modules = []
    if shape.has != "missing":
        modules.append(sklearnex.ensemble)
    if shape.n_rows < HUGE_TABLE_ROWS:
        modules.append(ensemble)
    depth = {"max_depth": None if shape.n_rows < HUGE_TABLE_ROWS else 3}
    return {
        "tree": [ours(fr, "DecisionTree", **depth), theirs(tree, "DecisionTree", **depth)],
        **{
            name: [ours(fr, family, **forest), *(theirs(m, family, **forest) for m in modules)]
            for name, family in {"forest": "RandomForest", "extra": "ExtraTrees"}.items()
        },
        "booster": [
            ours(fr, "GradientBoosting", min_samples_leaf=20, **trees),
            estimator(lightgbm, "LGBM", categories, shape, verbosity=-1, **trees),
            partial(fit_hessboost, shape),
        ],
    }


def time_fit_and_predict(fit: Callable, x: Any, y: Any, weights: Any, x_new: Any) -> np.ndarray:
    fit_s, predict = seconds(lambda: fit(x, y, weights))
    return np.array([fit_s, seconds(lambda: predict(x_new))[0]])


def sweep(name: str, families: list[str]) -> None:
    shape = SHAPES[name]
    *other_sets, best_set = _native.instruction_sets()
    x, y, weights = table(shape, 0)
    x_new = table(shape._replace(n_rows=min(shape.n_rows, 200_000)), 1)[0]
    inputs = zip(containers(x).values(), containers(x_new).values(), strict=True)
    # Each container runs on the best instruction set, and the original table on each other set.
    runs = [(best_set, *pair) for pair in inputs] + [(each, x, x_new) for each in other_sets]
    for family in families:
        ours, *peers = fit_functions(shape)[family]
        peer_times = [time_fit_and_predict(peer, x, y, weights, x_new) for peer in peers]
        fastest = np.min(peer_times, axis=0)
        cells = []
        for instruction_set, train, test in runs:
            _native.force_instruction_set(instruction_set)
            ratios = ()
            if train is not None:
                ratios = fastest / time_fit_and_predict(ours, train, y, weights, test)
            cells.append("".join(f"{ratio:6.1f}" for ratio in ratios).rjust(14))
        print(f"{name:16}{family:8}{fastest[0]:8.3f}{fastest[1]:8.4f}", *cells, sep="", flush=True)
    _native.force_instruction_set(best_set)


def other_calls(n_rows: int) -> None:
    """Times the other public calls against scikit-learn's, on models of the same size."""
    x, y, _ = table(Shape(n_rows, 20, 0, 0), 0)

    def calls(trees: Any, forests: Any, splits: Any, linear: Any) -> dict[str, Callable]:
        make = partial(forests.RandomForestRegressor, 20, max_features=6, n_jobs=-1)
        one_tree = trees.DecisionTreeRegressor(max_depth=9).fit(x, y)
        forest = make().fit(x, y)
        rounds = {"n_estimators" if forests is fr else "max_iter": 50, "early_stopping": False}
        cls = getattr(forests, "HistGradientBoostingRegressor", fr.GradientBoostingRegressor)
        booster = cls(**rounds).fit(x, y)
        saved = pickle.dumps(forest)
        return {
            "fit with oob_score": lambda: make(oob_score=True).fit(x, y),
            "score": lambda: forest.score(x, y),
            "apply": lambda: forest.apply(x),
            "decision_path": lambda: forest.decision_path(x),
            "staged_predict": lambda: list(booster.staged_predict(x)),
            "pruning path": lambda: one_tree.cost_complexity_pruning_path(x, y),
            "export_text": lambda: trees.export_text(one_tree),
            "export_graphviz": lambda: trees.export_graphviz(one_tree),
            "pickle.dumps": lambda: pickle.dumps(forest),
            "pickle.loads": lambda: pickle.loads(saved),
            "train_test_split": lambda: splits.train_test_split(x, y, stratify=y > 0),
            "KFold.split": lambda: list(stratified[splits](10, shuffle=True).split(x, y > 0)),
            "least squares": lambda: linear().fit(x, y).predict(x),
        }

    stratified = {fr: fr.KFold, model_selection: model_selection.StratifiedKFold}
    theirs = calls(tree, ensemble, model_selection, linear_model.LinearRegression)
    for name, ours in calls(fr, fr, fr, fr.LinearBaseline).items():
        peer = seconds(theirs[name])[0]
        print(f"{n_rows:8} rows  {name:22}{peer:9.4f}{peer / seconds(ours)[0]:7.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=[*SHAPES, "calls"], help=str([*SHAPES, "calls"])
    )
    parser.add_argument("--families", nargs="+", default=["tree", "forest", "extra", "booster"])
    options = parser.parse_args()
    columns = [*containers(np.ones((1, 1))), *_native.instruction_sets()[:-1]]
    print(f"{'fit, then predict':24}{'peer, s':>16}", *(f"{name:>14}" for name in columns), sep="")
    for part in options.parts:
        if part == "calls":
            other_calls(500)
            other_calls(50_000)
        else:
            sweep(part, options.families)


if __name__ == "__main__":
    main()
