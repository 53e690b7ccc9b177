"""Each family's fit and prediction on tables of many shapes, and the other public calls.

Each figure is the fastest peer's time over ours. Peers get an array, or with text a pandas frame,
whatever we are given. The tables are made up, and nothing was tuned on them.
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


class Shape(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int
    n_trees: int
    has: str = ""


SHAPES = {
    "200 rows": Shape(200, 10, 0, 100),
    "3,000 rows": Shape(3000, 60, 2, 100),
    "3 columns": Shape(100_000, 3, 2, 20),
    "5 million rows": Shape(5_000_000, 6, 2, 4),
    "20,000 columns": Shape(400, 20_000, 2, 10),
    "200 classes": Shape(10_000, 12, 200, 10),
    "weights": Shape(30_000, 20, 0, 20, "weights"),
    "gaps": Shape(30_000, 20, 3, 20, "gaps"),
    "text": Shape(30_000, 12, 2, 20, "text"),
}


def table(shape: Shape, seed: int) -> tuple[Any, np.ndarray, Any]:
    """Skewed amounts, counts and normal numbers in turn; with text, a frame."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((shape.n_rows, shape.n_columns))
    y = np.abs(x[:, 0]) * x[:, 1] + np.tanh(x[:, 2:9].sum(axis=1)) + rng.normal(0, 0.4, len(x))
    x[:, ::3], x[:, 1::3] = np.exp(x[:, ::3]), (3 * x[:, 1::3]).round()
    if shape.n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, shape.n_classes) / shape.n_classes))
    if shape.has == "gaps":
        x[rng.random(x.shape) < 0.1] = np.nan
    if shape.has == "text":
        x = pd.DataFrame(x).add_prefix("x")
        for name, n_steps in {"x1": 0.2, "x2": 20, "x4": 1, "x5": 0.5, "x8": 3}.items():
            x[name] = "level_" + (x[name] * n_steps).round().astype(int).astype(str)
    return x, y, rng.lognormal(size=len(y)) if shape.has == "weights" else None


def forms(x: Any) -> dict[str, Any]:
    frame = x if isinstance(x, pd.DataFrame) else pd.DataFrame(x).add_prefix("x")
    return {"array": None if frame is x else x, "pandas": frame, "polars": pl.from_pandas(frame)}


def seconds(call: Callable[[], Any]) -> tuple[float, Any]:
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


def estimator(module: Any, family: str, read: Callable, shape: Shape, **params: Any) -> Callable:
    def fit(x: Any, y: Any, weights: Any) -> Callable:
        model = getattr(module, family + ("Classifier" if shape.n_classes else "Regressor"))
        model = model(**params).fit(read(x), y, sample_weight=weights)
        return lambda x: (model.predict_proba if shape.n_classes else model.predict)(read(x))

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


def entrants(shape: Shape) -> dict[str, list[Callable]]:
    """For each family: ours, and then the peers."""
    ours, theirs = (partial(estimator, shape=shape, read=read) for read in (lambda x: x, codes))
    trees = {"n_estimators": shape.n_trees, "n_jobs": -1}
    forest = trees | {"max_features": "sqrt" if shape.n_classes else 1 / 3}
    # intelex takes no gaps, and scikit-learn is too slow for millions of rows.
    modules = [sklearnex.ensemble] * (shape.has != "gaps") + [ensemble] * (shape.n_rows < 10**6)
    depth = {"max_depth": None if shape.n_rows < 10**6 else 3}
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


def race(fit: Callable, x: Any, y: Any, weights: Any, x_new: Any) -> np.ndarray:
    fit_s, predict = seconds(lambda: fit(x, y, weights))
    return np.array([fit_s, seconds(lambda: predict(x_new))[0]])


def sweep(name: str, families: list[str]) -> None:
    shape, sets = SHAPES[name], _native.instruction_sets()
    x, y, weights = table(shape, 0)
    x_new = table(shape._replace(n_rows=min(shape.n_rows, 200_000)), 1)[0]
    inputs = zip(forms(x).values(), forms(x_new).values(), strict=True)
    runs = [(sets[-1], *pair) for pair in inputs] + [(each, x, x_new) for each in sets[:-1]]
    for family in families:
        ours, *peers = entrants(shape)[family]
        fastest, cells = np.min([race(peer, x, y, weights, x_new) for peer in peers], axis=0), []
        for instructions, old, new in runs:
            _native.force_instruction_set(instructions)
            ratios = () if old is None else fastest / race(ours, old, y, weights, new)
            cells.append("".join(f"{ratio:6.1f}" for ratio in ratios).rjust(14))
        print(f"{name:16}{family:8}{fastest[0]:8.3f}{fastest[1]:8.4f}", *cells, sep="", flush=True)
    _native.force_instruction_set(sets[-1])


def other_calls(n_rows: int) -> None:
    """Against scikit-learn, on models of the same size."""
    x, y, _ = table(Shape(n_rows, 20, 0, 0), 0)

    def calls(trees: Any, forests: Any, splits: Any, line: Any) -> dict[str, Callable]:
        make = partial(forests.RandomForestRegressor, 20, max_features=6, n_jobs=-1)
        one, forest = trees.DecisionTreeRegressor(max_depth=9).fit(x, y), make().fit(x, y)
        rounds = {"n_estimators" if forests is fr else "max_iter": 50, "early_stopping": False}
        kind = getattr(forests, "HistGradientBoostingRegressor", fr.GradientBoostingRegressor)
        booster, saved = kind(**rounds).fit(x, y), pickle.dumps(forest)
        return {
            "fit with oob_score": lambda: make(oob_score=True).fit(x, y),
            "score": lambda: forest.score(x, y),
            "apply": lambda: forest.apply(x),
            "decision_path": lambda: forest.decision_path(x),
            "staged_predict": lambda: list(booster.staged_predict(x)),
            "pruning path": lambda: one.cost_complexity_pruning_path(x, y),
            "export_text": lambda: trees.export_text(one),
            "export_graphviz": lambda: trees.export_graphviz(one),
            "pickle.dumps": lambda: pickle.dumps(forest),
            "pickle.loads": lambda: pickle.loads(saved),
            "train_test_split": lambda: splits.train_test_split(x, y, stratify=y > 0),
            "KFold.split": lambda: list(stratified[splits](10, shuffle=True).split(x, y > 0)),
            "least squares": lambda: line().fit(x, y).predict(x),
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
    options, columns = (
        parser.parse_args(),
        [*forms(np.ones((1, 1))), *_native.instruction_sets()[:-1]],
    )
    print(f"{'fit, then predict':24}{'peer, s':>16}", *(f"{name:>14}" for name in columns), sep="")
    for part in options.parts:
        if part == "calls":
            other_calls(500)
            other_calls(50_000)
        else:
            sweep(part, options.families)


if __name__ == "__main__":
    main()
