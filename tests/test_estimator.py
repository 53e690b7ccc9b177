"""Parameters, copies, threads, signals and progress."""

import _thread
import copy
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import forestrs as fr
import numpy as np
import pytest
from forestrs._core import progress
from numpy.testing import assert_array_equal
from sklearn.base import clone
from support import ESTIMATORS, REGRESSORS, mixed_frame, outputs, small, target_for

# Each parameter maps to a value other than its default, and to the other settings under which
# that value must change the predictions.
CHANGES = {
    "alpha": (0.5, {"loss": "huber"}),
    "depth_decay": (0.5, {}),
    "early_stopping": (True, {}),
    "init": ("zero", {}),
    "interaction_cst": ("no_interactions", {}),
    "l2_regularization": (9, {}),
    "learning_rate": (0.5, {}),
    "loss": ("huber", {}),
    "monotonic_cst": ({"normal": -1}, {}),
    "n_iter_no_change": (1, {"learning_rate": 0.6}),
    "quantile": (0.2, {"loss": "quantile"}),
    "subsample": (0.5, {}),
    "tol": (0.2, {"n_iter_no_change": 1}),
    "validation_fraction": (0.5, {"early_stopping": True}),
    "bootstrap": (lambda old: not old, {}),
    "categorical_features": (["count"], {}),
    "ccp_alpha": (0.02, {}),
    "class_weight": ({0: 9}, {}),
    "count_repeats": (True, {"bootstrap": True, "min_samples_split": 9}),
    "criterion": ("entropy", {}),
    "cv": ([(range(30), range(30, 60))], {"ccp_alpha": "cv"}),
    "cv_rule": ("1se", {"ccp_alpha": "cv"}),
    "max_bins": (4, {}),
    "max_depth": (2, {}),
    "max_features": (1, {}),
    "max_leaf_nodes": (5, {}),
    "max_samples": (0.3, {"bootstrap": True}),
    "min_impurity_decrease": (0.02, {}),
    "min_samples_leaf": (50, {}),
    "min_samples_split": (60, {}),
    "min_weight_fraction_leaf": (0.1, {}),
    "n_estimators": (3, {}),
    "prune_on": ("error", {"ccp_alpha": 0.006}),
    "random_state": (1, {"max_features": 2}),
    "shuffle_levels": (False, {"categorical_features": ["count"]}),
    "splitter": ("random", {}),
    "voting": ("hard", {"max_depth": 2}),
}
# A parameter that has one of these defaults is skipped: the value in CHANGES is for the other task.
SKIPPED_DEFAULTS = [("criterion", "squared_error"), ("loss", "log_loss")]
TESTED_ELSEWHERE = {"keep_targets", "n_jobs", "on_unknown", "oob_score", "verbose", "warm_start"}


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_parameter_does_something(cls):
    (X, y), (X_new, _) = mixed_frame(1500), mixed_frame(seed=1)
    X = X.drop(columns="town")
    y = y if cls in REGRESSORS else y > 2
    for name, default in cls().get_params().items():
        if name in TESTED_ELSEWHERE or (name, default) in SKIPPED_DEFAULTS:
            continue
        value, settings = CHANGES[name]
        changed = {name: value(default) if callable(value) else value}
        before, after = (small(cls, **settings | extra).fit(X, y) for extra in ({}, changed))
        assert not np.array_equal(outputs(before, X_new), outputs(after, X_new)), name


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_parameter_is_checked_documented_and_in_the_signature(cls):
    assert set(inspect.signature(cls).parameters) == set(cls().get_params())
    for name in cls().get_params():
        assert f"{name}=" in cls.__doc__
        for bad in ("nonsense", -2.5, float("nan"), 10**400):
            with pytest.raises(ValueError, match=name):
                cls(**{name: bad}).fit([[0], [1]], [0, 1])
    with pytest.raises(TypeError, match="no_such"):
        cls(no_such=1)
    with pytest.raises(ValueError, match="no_such"):
        cls().set_params(no_such=1)


def test_a_huge_forest_is_refused_at_once():
    with pytest.raises(ValueError, match="n_estimators"):
        fr.RandomForestRegressor(10**12).fit([[0]], [0])


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_copies_predict_alike_and_clones_are_unfitted(cls):
    X, y = mixed_frame()
    model = small(cls).fit(X, target_for(cls, y))
    for restored in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(outputs(restored, X), outputs(model, X))
        assert_array_equal(restored.feature_importances_, model.feature_importances_)
    assert repr(clone(model)) == repr(model)
    with pytest.raises(fr.NotFittedError):
        clone(model).predict(X)


def test_a_fitted_model_ignores_later_changes():
    X, y = mixed_frame()
    model = small(fr.RandomForestClassifier, max_depth=2).fit(X, target_for(None, y))
    before = model.predict_proba(X)
    model.set_params(voting="hard", n_jobs=1).classes_[:] = 0
    assert_array_equal(model.predict_proba(X), before)
    assert list(model.classes_) == [0, 1, 2]


def test_eight_threads_share_one_model():
    X, y = mixed_frame(2000)
    model = small(fr.RandomForestRegressor).fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        for predicted in pool.map(model.predict, [X] * 16):
            assert_array_equal(predicted, model.predict(X))


def fit_and_predict(X):
    return small(fr.RandomForestRegressor).fit(X, X[:, 0]).predict(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_the_thread_pool_was_used_can_fit():
    X = np.random.default_rng(0).normal(size=(5000, 3))
    expected = fit_and_predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_and_predict, [X]).get(60), expected)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_from_a_thread_stops_a_fit_that_would_take_hours():
    X = np.random.default_rng(0).normal(size=(100_000, 10))
    model = fr.RandomForestRegressor(2).fit(X[:9], X[:9, 0])
    # The timer can fire only because the fit has released the GIL.
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=10**6, max_depth=6).fit(X, X[:, 0])
    assert len(model.estimators_) == 2


@pytest.mark.parametrize(
    ("verbose", "terminal", "shown"),
    [(True, False, True), (None, True, True), (None, False, False), (0, True, False)],
)
def test_the_progress_bar_follows_verbose_and_the_terminal(
    verbose, terminal, shown, capsys, monkeypatch
):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress.progress(verbose, "fit", "tree", 10) as report:
        report(4)
    assert ("4/10" in capsys.readouterr().err) == shown
    small(fr.RandomForestRegressor, verbose=True).fit([[0], [1]], [0, 1])
    assert "12/12" in capsys.readouterr().err


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_importing_loads_no_other_library():
    code = (
        "import sys, numpy; old = set(sys.modules); import forestrs; print(*set(sys.modules) - old)"
    )
    loaded = {name.partition(".")[0] for name in run_python(code).stdout.split()}
    assert loaded - sys.stdlib_module_names <= {"forestrs", "numpy"}
    assert "forestrs" in loaded


def test_an_unknown_instruction_set_is_refused():
    assert "FORESTRS_SIMD" in run_python("import forestrs", FORESTRS_SIMD="mmx").stderr
