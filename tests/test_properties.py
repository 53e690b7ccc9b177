"""Properties that must hold for any table, checked on tables that Hypothesis generates."""

import contextlib
import pickle

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import ESTIMATORS, REGRESSORS, outputs, small, trees_of

quick = settings(max_examples=25)
CELLS = st.sampled_from([0, 0, 0, np.nan, -2, -1, 1, 2, 3, 5, 8])


@st.composite
def tables(draw, cells=CELLS, targets=None):
    n_rows = draw(st.integers(1, 40))
    x = draw(arrays(float, (n_rows, draw(st.integers(1, 4))), elements=cells, fill=st.nothing()))
    targets = st.integers(0, 3) if targets is None else targets
    return x, draw(arrays(float, n_rows, elements=targets, fill=st.nothing()))


def without_bootstrap(cls):
    """Returns an estimator whose trees see every row.

    A row that a tree did not see may change sides of a threshold when the feature is transformed.
    """
    return small(cls, **({"bootstrap": False} if "bootstrap" in cls().get_params() else {}))


# Extra trees draw their thresholds from the values, not the ranks.
@pytest.mark.parametrize("cls", [cls for cls in ESTIMATORS if "Extra" not in cls.__name__])
@quick
@given(tables())
def test_an_increasing_transform_changes_no_training_prediction(cls, table):
    x, y = table
    a, b = (outputs(without_bootstrap(cls).fit(each, y), each) for each in (x, np.exp(9 * x)))
    assert_array_equal(a, b)


@pytest.mark.parametrize("cls", REGRESSORS)
@quick
@given(tables(), st.sampled_from([0, -7, 1e6]), st.sampled_from([2.0**-40, 1, 2.0**30]))
def test_a_shift_or_scale_of_y_carries_over(cls, table, shift, scale):
    x, y = table
    moved = without_bootstrap(cls).fit(x, (y + shift) * scale).predict(x)
    assert_allclose(moved / scale - shift, without_bootstrap(cls).fit(x, y).predict(x), atol=1e-5)


@pytest.mark.parametrize("cls", ESTIMATORS)
@quick
@given(tables())
def test_the_container_changes_nothing(cls, table):
    x, y = table
    forms = [x, pd.DataFrame(x), pl.from_numpy(x, orient="row"), sparse.csr_array(x)]
    assert len({outputs(small(cls).fit(form, y), form).tobytes() for form in forms}) == 1


@pytest.mark.parametrize(
    "criterion", ["squared_error", "absolute_error", "poisson", "gini", "entropy"]
)
@quick
@given(tables(), st.randoms())
def test_integer_weights_equal_repeated_rows(criterion, table, random):
    x, y = table
    weights = np.array([random.randint(row == 0, 3) for row in range(len(y))])
    cls = (
        fr.DecisionTreeClassifier if criterion in ("gini", "entropy") else fr.DecisionTreeRegressor
    )
    weighted = cls(criterion=criterion, max_depth=3).fit(x, y + 1, weights)
    repeated = cls(criterion=criterion, max_depth=3).fit(
        x.repeat(weights, 0), y.repeat(weights) + 1
    )
    assert_allclose(weighted.predict(x), repeated.predict(x))


OPTIONS = {
    "criterion": ["squared_error", "absolute_error", "poisson", "gini", "entropy"],
    "loss": ["squared_error", "huber", "quantile", "poisson", "gamma", "log_loss"],
    "categorical_features": ["auto", [0]],
    "ccp_alpha": [0, 0.1, "cv"],
    "class_weight": [None, "balanced", "balanced_subsample"],
    "early_stopping": [False, True],
    "max_bins": [None, 2, 255],
    "min_samples_leaf": [1, 3],
    "min_weight_fraction_leaf": [0, 0.5],
    "subsample": [1, 0.3],
}


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_any_input_gives_a_model_that_saves_or_a_value_error(cls):
    fitted = []

    @settings(max_examples=120)
    @given(tables(st.floats(), st.integers(0, 3) | st.floats(0, 1e308)), st.data())
    def try_one(table, data):
        fitted.append(fit_and_check(cls, table, data))

    try_one()
    assert sum(fitted) >= 10


def fit_and_check(cls, table, data):
    """Fits with random parameters, checks the model, and returns whether the fit succeeded."""
    (x, y), params = table, {}
    for field in (field for field in cls._fields() if field.name in OPTIONS):
        values = list(filter(field.metadata["allowed"].holds, OPTIONS[field.name]))
        params[field.name] = data.draw(st.sampled_from(values))
    params["monotonic_cst"] = data.draw(st.sampled_from([None, None, {x.shape[1] - 1: 1}]))
    weights = data.draw(st.none() | arrays(float, len(y), elements=st.floats(0, 1e300)))
    y = np.floor(y) if hasattr(cls, "predict_proba") else y
    model = small(cls, **params)
    # A Rust panic is not a ValueError, so it still fails the test.
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        model.fit(x, np.c_[y, y[::-1]] if data.draw(st.booleans()) else y, weights)
    if hasattr(model, "n_outputs_"):
        assert trees_of(pickle.loads(pickle.dumps(model))) == trees_of(model)
        assert not np.isnan(np.hstack(outputs(model, x))).any()
        assert len(model.feature_importances_) == x.shape[1]
    return hasattr(model, "n_outputs_")
