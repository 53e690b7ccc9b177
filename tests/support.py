"""Data and helpers that several test files use."""

import json
from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd

DATA = Path(__file__).parent / "data"
ESTIMATORS = [getattr(fr, n) for n in fr.__all__ if n.endswith(("Regressor", "Classifier"))]
REGRESSORS = [kind for kind in ESTIMATORS if not hasattr(kind, "predict_proba")]
CLASSIFIERS = [kind for kind in ESTIMATORS if hasattr(kind, "predict_proba")]
FORESTS = [kind for kind in ESTIMATORS if hasattr(kind, "oob_curve_")]


def reference(name):
    return json.loads((DATA / f"{name}.json").read_text())


def case_data(case, rows="train_rows"):
    """The frame and target of one of R's cases."""
    frame = pd.read_csv(DATA / case["data"]).iloc[case[rows]]
    y = frame[case["target"]["column"]].to_numpy()
    transform = {
        "none": np.array,
        "log": np.log,
        "greater_than_8": lambda y: np.where(y > 8, "Yes", "No"),
    }
    return frame[case["features"]], transform[case["target"]["transform"]](y)


def small(kind, **params):
    """A quick, seeded estimator."""
    size = {"n_estimators": 12} if "n_estimators" in kind().get_params() else {}
    return kind(**{"random_state": 0, **size, **params})


def memorising(kind, **params):
    """An estimator that fits its training rows exactly, where the features tell them apart."""
    offered = kind().get_params()
    wanted = {"bootstrap": False, "max_features": None, "learning_rate": 1}
    return small(kind, **{name: v for name, v in wanted.items() if name in offered} | params)


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def trees_of(model):
    """Bytes that are equal if two models' trees are."""
    return model._state.model.to_bytes("", 1)


def mixed_frame(n_rows=400, seed=0):
    """Numbers, gaps, a sparse column, text with few and with many levels, flags and dates."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "normal": rng.normal(size=n_rows),
            "count": rng.poisson(3, n_rows),
            "gappy": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "rare": (rng.random(n_rows) < 0.05) * rng.integers(1, 9, n_rows),
            "colour": rng.choice(["red", "green", "blue", None], n_rows),
            "town": [f"town {code}" for code in rng.integers(0, 90, n_rows)],
            "flag": rng.random(n_rows) < 0.4,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
        }
    )
    signal = (
        frame["normal"] + frame["gappy"].fillna(2) + 2 * (frame["colour"] == "red") + frame["rare"]
    )
    return frame, signal.to_numpy(float) + rng.normal(size=n_rows)


def target_for(kind, y, n_classes=3):
    if kind in REGRESSORS:
        return y
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)


def customers(n_customers, n_snapshots, seed=0, jitter=0.05, n_varying=0, shuffle=True):
    """Rows of customers whose label has a lasting part that no feature explains. Gives the frame,
    the labels and each row's customer."""
    rng = np.random.default_rng(seed)
    customer = np.repeat(np.arange(n_customers), n_snapshots)
    customer = rng.permutation(customer) if shuffle else customer
    traits, luck = rng.normal(size=(n_customers, 8)), rng.logistic(size=n_customers)
    y = (traits[:, 0] + np.sin(2 * traits[:, 1]) + luck > 0)[customer].astype(int)
    seen = traits[customer] + jitter * rng.normal(size=(len(y), 8))
    frame = pd.DataFrame(np.c_[seen, rng.normal(size=(len(y), n_varying))])
    return frame.add_prefix("x"), y, customer


def log_loss_of(model, X, y):
    return -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()
