"""Data and helpers that several test files use."""

import json
from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd

DATA = Path(__file__).parent / "data"
ESTIMATORS = [getattr(fr, n) for n in fr.__all__ if n.endswith(("Regressor", "Classifier"))]
REGRESSORS = [cls for cls in ESTIMATORS if not hasattr(cls, "predict_proba")]
CLASSIFIERS = [cls for cls in ESTIMATORS if hasattr(cls, "predict_proba")]
FORESTS = [cls for cls in ESTIMATORS if hasattr(cls, "oob_curve_")]


def reference(name):
    """Loads results that were recorded in R. data/README.md describes the files."""
    return json.loads((DATA / f"{name}.json").read_text())


def case_data(case, rows="train_rows"):
    """Returns the features and the target of a case that `reference` loaded."""
    frame = pd.read_csv(DATA / case["data"]).iloc[case[rows]]
    y = frame[case["target"]["column"]].to_numpy()
    transform = {
        "none": np.array,
        "log": np.log,
        "greater_than_8": lambda y: np.where(y > 8, "Yes", "No"),
    }
    return frame[case["features"]], transform[case["target"]["transform"]](y)


def small(cls, **params):
    """Returns a seeded estimator that is small enough to fit quickly."""
    size = {"n_estimators": 12} if "n_estimators" in cls().get_params() else {}
    return cls(**{"random_state": 0, **size, **params})


def memorising(cls, **params):
    """Returns an estimator that fits its training rows exactly, if their features differ."""
    accepted = cls().get_params()
    wanted = {"bootstrap": False, "max_features": None, "learning_rate": 1}
    return small(
        cls, **{name: value for name, value in wanted.items() if name in accepted} | params
    )


def outputs(model, X):
    """Returns a classifier's probabilities or a regressor's predictions."""
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def trees_of(model):
    """Serializes a model's trees, so that two models can be compared bit for bit."""
    return model._state.model.to_bytes("", 1)


def mixed_frame(n_rows=400, seed=0):
    """Returns a frame and a numeric target.

    The frame has numbers, missing values, a mostly zero column, text with few and with many levels,
    booleans and dates.
    """
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "normal": rng.normal(size=n_rows),
            "count": rng.poisson(3, n_rows),
            "incomplete": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "rare": (rng.random(n_rows) < 0.05) * rng.integers(1, 9, n_rows),
            "colour": rng.choice(["red", "green", "blue", None], n_rows),
            "town": [f"town {code}" for code in rng.integers(0, 90, n_rows)],
            "flag": rng.random(n_rows) < 0.4,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
        }
    )
    signal = (
        frame["normal"]
        + frame["incomplete"].fillna(2)
        + 2 * (frame["colour"] == "red")
        + frame["rare"]
    )
    return frame, signal.to_numpy(float) + rng.normal(size=n_rows)


def target_for(cls, y, n_classes=3):
    """Returns `y` for a regressor's class, or else `y` binned into equally frequent classes."""
    if cls in REGRESSORS:
        return y
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)


def customers(n_customers, n_snapshots, seed=0, jitter=0.05, n_varying=0, shuffle=True):
    """Returns a frame with several rows for each customer, the labels, and each row's customer.

    A customer has one label, which depends partly on a random effect that no feature explains.
    Eight features are the customer's traits plus noise of size `jitter`, and `n_varying` more are
    drawn anew for each row.
    """
    rng = np.random.default_rng(seed)
    customer = np.repeat(np.arange(n_customers), n_snapshots)
    customer = rng.permutation(customer) if shuffle else customer
    traits = rng.normal(size=(n_customers, 8))
    effect = rng.logistic(size=n_customers)
    y = (traits[:, 0] + np.sin(2 * traits[:, 1]) + effect > 0)[customer].astype(int)
    observed = traits[customer] + jitter * rng.normal(size=(len(y), 8))
    frame = pd.DataFrame(np.c_[observed, rng.normal(size=(len(y), n_varying))])
    return frame.add_prefix("x"), y, customer


def log_loss_of(model, X, y):
    return -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()
