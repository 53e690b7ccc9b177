"""Our estimators inside scikit-learn's checks and tools."""

import pickle
import warnings

import forestrs as fr
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import calibration, ensemble, exceptions, inspection, model_selection
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.metadata_routing import UNCHANGED
from support import CLASSIFIERS, ESTIMATORS, REGRESSORS, mixed_frame, outputs, small, target_for

FRAME, Y = mixed_frame()
X = np.random.default_rng(0).normal(size=(400, 4))
SIGNAL = 3 * X[:, 1] + X[:, 0] * X[:, 2]


@pytest.mark.parametrize("cls", [*ESTIMATORS, fr.LinearBaseline])
def test_check_estimator(cls):
    model = cls(40) if "n_estimators" in cls().get_params() else cls()
    # scikit-learn's own bootstrap models fail these too.
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    expected = (
        dict.fromkeys(names, "bootstrap samples are random")
        if getattr(model, "bootstrap", False)
        else None
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(model, expected_failed_checks=expected, on_fail=None)
    assert len(results) > 45
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_not_fitted_error_belongs_to_both_libraries():
    with pytest.raises(exceptions.NotFittedError) as caught:
        fr.DecisionTreeRegressor().predict(X)
    restored = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(restored, fr.NotFittedError)
    assert isinstance(restored, exceptions.NotFittedError)


def test_a_grid_search_in_worker_processes_equals_ours():
    model, grid, folds = small(fr.RandomForestRegressor), {"max_depth": [1, 6]}, fr.KFold(3)
    theirs = model_selection.GridSearchCV(model, grid, cv=folds, n_jobs=2).fit(FRAME, Y)
    ours = fr.tune(model, FRAME, Y, grid=grid, cv=folds)
    assert_allclose(theirs.cv_results_["mean_test_score"], ours.table_["r2"])
    assert_array_equal(theirs.predict(FRAME), ours.predict(FRAME))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_selection_importance_and_dependence_find_the_signal(cls):
    y = target_for(cls, SIGNAL, 2)
    selector = SelectFromModel(small(cls), max_features=1)
    assert make_pipeline(StandardScaler(), selector, small(cls)).fit(X, y).score(X, y) > 0.8
    assert selector.get_support(indices=True) == [1]
    model = small(cls).fit(X, y)
    assert (
        inspection.permutation_importance(model, X, y, n_repeats=2).importances_mean.argmax() == 1
    )
    curve = inspection.partial_dependence(model, X, [1], grid_resolution=3)
    first_average = outputs(model, np.where([0, 1, 0, 0], curve["grid_values"][0][0], X)).mean(
        axis=0
    )
    assert curve["average"][0, 0] == pytest.approx(np.ravel(first_average)[-1])


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_calibration(cls):
    x = np.random.default_rng(1).normal(size=(6000, 3))
    y = np.where(x[:, 0] + x[:, 2] > 1, "yes", "no")
    model = calibration.CalibratedClassifierCV(
        small(cls, min_samples_leaf=20), method="isotonic", ensemble=False
    ).fit(x[:2000, :2], y[:2000])
    probabilities = model.predict_proba(x[2000:, :2])[:, 1]
    for part in (probabilities > 0.3, probabilities <= 0.3):
        assert probabilities[part].mean() == pytest.approx(
            (y[2000:][part] == "yes").mean(), abs=0.06
        )


def test_stacking():
    members = [(cls.__name__, small(cls)) for cls in REGRESSORS]
    stack = ensemble.StackingRegressor(members, Ridge(), cv=3).fit(FRAME[:300], Y[:300])
    assert stack.score(FRAME[300:], Y[300:]) > 0.3
    members = [(cls.__name__, small(cls)) for cls in CLASSIFIERS]
    stack = ensemble.StackingClassifier(members, cv=3).fit(X[:300], SIGNAL[:300] > 0)
    assert stack.score(X[300:], SIGNAL[300:] > 0) > 0.85


def test_metadata_routing():
    weights, offset = np.arange(400) % 3, X[:, 3]
    direct = small(fr.GradientBoostingRegressor).fit(X, SIGNAL, weights, offset=offset)
    with sklearn.config_context(enable_metadata_routing=True):
        model = small(fr.GradientBoostingRegressor)
        with pytest.raises(exceptions.UnsetMetadataPassedError):
            make_pipeline(model).fit(X, SIGNAL, sample_weight=weights)
        model.set_fit_request(sample_weight="w", offset=True).set_predict_request(offset=True)
        search = model_selection.GridSearchCV(
            make_pipeline(model.set_score_request(sample_weight=True)), {}, cv=2
        )
        routed = search.fit(X, SIGNAL, w=weights, offset=offset).best_estimator_
        assert_array_equal(routed.predict(X, offset=offset), direct.predict(X, offset))


@pytest.mark.parametrize("weights", [None, np.arange(400) % 3 / 2])
def test_estimators_samples_are_the_rows_that_each_tree_saw(weights):
    seed = np.random.RandomState(0)
    forest = fr.RandomForestRegressor(3, max_samples=90, random_state=seed).fit(X, SIGNAL, weights)
    restored = pickle.loads(pickle.dumps(forest))
    for tree, rows in zip(restored.estimators_, restored.estimators_samples_, strict=True):
        assert len(rows) == 90
        assert tree.tree_.value[0] == pytest.approx(SIGNAL[rows].mean())


@pytest.mark.parametrize("y", [target_for(None, SIGNAL**2) > 1, np.c_[SIGNAL > 2, SIGNAL > -1]])
def test_balanced_subsample_balances_each_tree(y):
    forest = small(fr.RandomForestClassifier, class_weight="balanced_subsample").fit(X, y)
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        weights = sklearn.utils.compute_sample_weight("balanced", y, indices=rows)[rows]
        assert_allclose(tree.tree_.value[0, :, 1], np.average(y[rows], 0, weights))


class Shifted(fr.DecisionTreeRegressor):
    def __init__(self, shift=0.0, depth=2, helper=None):
        super().__init__(max_depth=depth)
        self.shift, self.depth, self.helper = shift, depth, helper

    def predict(self, X):
        return super().predict(X) + self.shift


class Forwarding(fr.RandomForestRegressor):
    def __init__(self, depth=2, **params):
        super().__init__(max_depth=depth, **params)
        self.depth = depth


def test_a_subclass_has_its_constructors_parameters():
    model = clone(Shifted(5, 1, Ridge()).set_params(helper__alpha=3))
    assert (model.shift, model.max_depth, model.get_params()["helper__alpha"]) == (5, 1, 3)
    assert repr(model) == "Shifted(depth=1, helper=Ridge(alpha=3), shift=5)"
    assert model.fit(FRAME, Y).prune(n_leaves=1).shift == 5
    assert pickle.loads(pickle.dumps(model)).get_depth() == 1
    tuned = fr.tune(model, FRAME, Y, grid={"shift": [9, 0]}, cv=2)
    assert tuned.best_params_ == {"shift": 0}
    forest = clone(Forwarding(3, n_estimators=4))
    assert (forest.depth, forest.max_depth, forest.n_estimators) == (3, 3, 4)
    best = fr.tune(forest, FRAME, Y, grid={"min_samples_leaf": [2]}, cv=2).best_estimator_
    assert (type(best), best.depth, len(best)) == (Forwarding, 3, 4)


def test_estimator_type_is_set_for_scikit_learn_up_to_1_5():
    assert fr.RandomForestClassifier()._estimator_type == "classifier"
    assert fr.LinearBaseline()._estimator_type == "regressor"


def test_our_folds_get_groups_and_a_request_may_stay_unchanged():
    groups, model = np.arange(len(Y)) % 9, fr.DecisionTreeRegressor(max_depth=1)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_fit_request(sample_weight=UNCHANGED)
        assert model.get_metadata_routing().fit.requests["sample_weight"] is True
        options = {"cv": fr.KFold(3), "params": {"groups": groups}, "return_indices": True}
        found = model_selection.cross_validate(model, FRAME, Y, **options)
    assert [len({*groups[rows]}) for rows in found["indices"]["test"]] == [3, 3, 3]
