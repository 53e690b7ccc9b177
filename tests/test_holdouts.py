"""Internal hold-outs do not leak when rows repeat, share a customer or are ordered in time."""

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.signal import lfilter
from sklearn import ensemble, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import customers, log_loss_of, mixed_frame, trees_of

Regressor, Classifier = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier
WITH_AND_WITHOUT_EARLY_STOPPING = pytest.mark.parametrize(
    "params", [{}, {"early_stopping": True}], ids=["defaults", "early_stopping"]
)


def snapshots(*size, **options):
    """Returns training rows from `customers`, and test rows of 5,000 new customers."""
    return customers(*size, **options)[:2], customers(5000, 1, **options | {"seed": 1})[:2]


def oversampled():
    (x, y), new = snapshots(4000, 1)
    rows = np.r_[np.flatnonzero(y == 0), np.repeat(np.flatnonzero(y)[:400], 5)]
    return (x.iloc[rows], y[rows]), new


def time_series(has_dates=False):
    """Returns earlier rows to fit and later rows to test, with features and noise that drift.

    With `has_dates`, the training rows are shuffled, so only a date column shows their order.
    """
    rng = np.random.default_rng(0)
    drifts = lfilter([0.2], [1, -0.98], rng.normal(size=(7, 10_000)))
    x, y = pd.DataFrame(drifts[1:].T).add_prefix("x"), (drifts[0] + drifts[1] > 0).astype(int)
    rows = np.arange(5000)
    if has_dates:
        x = x.assign(day=pd.date_range("2000", periods=10_000))
        rows = rng.permutation(rows)
    return (x.iloc[rows], y[rows]), (x[5000:], y[5000:])


TABLES = {
    "each row twice": lambda: snapshots(1500, 2, jitter=0),
    "noisy snapshots": lambda: snapshots(800, 4),
    "twenty snapshots": lambda: snapshots(300, 20, jitter=0.2),
    "columns that vary": lambda: snapshots(500, 8, jitter=0, n_varying=8),
    "noisy, and some vary": lambda: snapshots(500, 8, n_varying=6),
    "runs": lambda: snapshots(500, 8, jitter=0.5, n_varying=2, shuffle=False),
    "oversampled": oversampled,
    "time order": time_series,
    "shuffled dates": lambda: time_series(has_dates=True),
}


@WITH_AND_WITHOUT_EARLY_STOPPING
@pytest.mark.parametrize("table", TABLES)
def test_loss_on_new_customers_and_later_rows_is_no_worse_than_with_fixed_rounds(table, params):
    (x, y), (x_new, y_new) = TABLES[table]()
    ours = Classifier(random_state=0, **params).fit(x, y)
    numbers = list(x.select_dtypes("number"))
    theirs = ensemble.HistGradientBoostingClassifier(early_stopping=False).fit(x[numbers], y)
    assert log_loss_of(ours, x_new, y_new) < 1.02 * log_loss_of(theirs, x_new[numbers], y_new)
    assert params or ours.validation_score_[-1] > 0.7 * log_loss_of(ours, x_new, y_new)


@pytest.mark.parametrize("seed", range(4))
def test_early_stopping_is_not_misled_by_a_weak_leak(seed):
    rng = np.random.default_rng(0)
    lasting = np.repeat(rng.normal(size=(1000, 7)), 8, axis=0)
    x = np.c_[lasting[:, 1:] + 0.05 * rng.normal(size=(8000, 6)), rng.normal(size=(8000, 4))]
    y = lasting[:, 0] + x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 6] + 0.3 * rng.normal(size=8000)
    rows = rng.permutation(8000)
    # New customers are predicted best after about 50 rounds, and known ones after about 700.
    assert (
        Regressor(early_stopping=True, random_state=seed).fit(x[rows], y[rows]).n_estimators_ < 100
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "quantile", "gamma"])
def test_repeating_every_row_adds_no_rounds(loss):
    x, y = mixed_frame(1200)
    y = np.exp(y / 4)
    rows = np.arange(3600) % 1200
    once, thrice = (
        Regressor(loss=loss, early_stopping=True, random_state=0).fit(x.iloc[kept], y[kept])
        for kept in (rows[:1200], rows)
    )
    assert thrice.n_estimators_ < 20 + 3 * once.n_estimators_


@WITH_AND_WITHOUT_EARLY_STOPPING
def test_a_table_sorted_by_a_feature_is_still_learned(params):
    x = np.linspace(0, 30, 3000)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 3000)
    assert Regressor(random_state=0, **params).fit(x, y).score(x, np.sin(x[:, 0])) > 0.85


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "groups: it has 2 rows"), ([1, None] * 30, "row 1 is miss")],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        Classifier().fit(*customers(60, 1)[:2], groups=groups)


def test_a_single_group_equals_no_groups():
    x, y, _ = customers(60, 1)
    model = Classifier(random_state=0)
    assert trees_of(model.fit(x, y, groups=[1] * 60)) == trees_of(model.fit(x, y))


def test_tune_and_scikit_learn_pass_groups_on():
    x, y, customer = customers(30, 3, jitter=1)
    model = Classifier(early_stopping=True, random_state=0)
    expected = trees_of(model.fit(x, y, groups=customer))
    assert trees_of(model.fit(x, y)) != expected
    identity = StandardScaler(with_mean=False, with_std=False)
    options = {"grid": {}, "cv": 3, "groups": customer}
    found = [fr.tune(model, x, y, **options).best_estimator_]
    found.append(fr.tune(make_pipeline(identity, model), x, y, **options).best_estimator_[-1])
    with sklearn.config_context(enable_metadata_routing=True):
        search = model_selection.GridSearchCV(model, {}, cv=model_selection.GroupKFold(3))
        found.append(search.fit(x, y, groups=customer).best_estimator_)
        found.append(fr.tune(make_pipeline(identity, model), x, y, **options).best_estimator_[-1])
    assert {*map(trees_of, found)} == {expected}


@pytest.mark.parametrize("gives_groups", [False, True])
def test_a_tree_is_pruned_and_a_forest_smoothed_despite_repeats(gives_groups):
    x, y, customer = customers(700, 4)
    groups = customer if gives_groups else None
    tree = fr.DecisionTreeClassifier(ccp_alpha="cv").fit(x, y, groups=groups)
    assert tree.get_n_leaves() < 40
    assert tree.pruning_table_["cv_loss"].min() > 0.2
    forest = fr.RandomForestClassifier(random_state=0).fit(x, y, groups=groups)
    assert forest.min_samples_leaf_ > 1
