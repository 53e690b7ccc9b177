"""Several targets, the Poisson and absolute-error criteria, and monotone trees."""

import itertools
import pickle

import forestrs as fr
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy.special import xlogy
from sklearn import tree as sklearn_tree
from support import (
    ESTIMATORS,
    FORESTS,
    memorising,
    mixed_frame,
    outputs,
    small,
    target_for,
    trees_of,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4)).astype(np.float32)
X[:, 3] = np.where(RNG.random(600) < 0.9, 0, X[:, 3])
SCORES = X @ RNG.normal(size=(4, 3)) + RNG.normal(size=(600, 3))
TARGETS = {
    "squared_error": SCORES,
    "absolute_error": SCORES,
    "poisson": np.exp(SCORES / 2),
    "gini": np.c_[SCORES[:, 0] > 0, np.digitize(SCORES[:, 1], [-1, 0, 1]), SCORES[:, 2] > 1],
}
TARGETS["entropy"] = TARGETS["gini"]
TREES_AND_FORESTS = [cls for cls in ESTIMATORS if "criterion" in cls().get_params()]


def tree_for(criterion, module=fr, **params):
    task = "Classifier" if criterion in ("gini", "entropy") else "Regressor"
    return getattr(module, f"DecisionTree{task}")(criterion=criterion, **params)


@pytest.mark.parametrize("criterion", TARGETS)
@pytest.mark.parametrize("targets", [0, slice(None)])
@pytest.mark.parametrize("limits", [{"min_impurity_decrease": 0.02}, {"ccp_alpha": 0.03}])
def test_trees_match_scikit_learn(criterion, targets, limits):
    if criterion == "absolute_error" and sklearn.__version__.startswith("1.7."):
        pytest.skip("this scikit-learn's weighted medians differ from those of later ones")
    y, weights = TARGETS[criterion][:, targets], RNG.random(600)
    ours, expected = (
        tree_for(criterion, module, max_depth=3, min_samples_leaf=15, **limits).fit(X, y, weights)
        for module in (fr, sklearn_tree)
    )
    assert ours.get_n_leaves() > 1
    for name in ("feature", "n_node_samples", "n_classes", "value", "impurity"):
        assert_allclose(getattr(ours.tree_, name), getattr(expected.tree_, name), atol=1e-9)
    assert_allclose(ours.feature_importances_, expected.feature_importances_, atol=1e-9)
    assert_allclose(ours.predict(X), expected.predict(X))


def loss(criterion, y):
    if criterion == "absolute_error":
        return np.abs(y - np.median(y, axis=0)).sum()
    if criterion == "poisson":
        return xlogy(y, y / y.mean(axis=0)).sum() if y.sum(axis=0).all() else np.inf
    return ((y - y.mean(axis=0)) ** 2).sum()


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("n_rows", [7, 30, 300])
def test_a_split_with_missing_values_matches_brute_force(
    criterion, n_targets, n_rows, instruction_sets
):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = np.where(rng.random((n_rows, 2)) < 0.2, np.nan, rng.integers(0, 12, (n_rows, 2)))
        y = rng.poisson(2, (n_rows, n_targets)) + 0.0
        sides = [
            (column <= threshold) | (np.isnan(column) & missing_go_left)
            for column in x.T
            for threshold, missing_go_left in itertools.product(range(12), [False, True])
        ]
        sides = [left for left in sides if 2 <= left.sum() <= n_rows - 2]
        best = min(loss(criterion, y[left]) + loss(criterion, y[~left]) for left in sides)
        for _ in instruction_sets():
            left = tree_for(criterion, max_depth=1, min_samples_leaf=2).fit(x, y).apply(x) == 1
            assert loss(criterion, y[left]) + loss(criterion, y[~left]) == pytest.approx(best)


@pytest.mark.parametrize("cls", TREES_AND_FORESTS)
def test_several_targets_on_a_mixed_frame(cls, instruction_sets):
    frame, y = mixed_frame()
    if is_classifier := hasattr(cls, "predict_proba"):
        y = np.array([np.where(y > 1, "a", "b"), target_for(cls, y)], object).T
    else:
        y = np.c_[y * y, frame["count"] + 1]
    for criterion in ["gini", "entropy"] if is_classifier else ["poisson", "absolute_error"]:
        fits = [
            memorising(cls, criterion=criterion, n_jobs=n).fit(frame, y)
            for n, _ in enumerate(instruction_sets(), 1)
        ]
        assert len({trees_of(model) for model in fits}) == 1
        model = pickle.loads(pickle.dumps(fits[0]))
        assert model.score(frame, y) == pytest.approx(1)
        assert model.predict_one(frame.iloc[0]) == model.predict(frame)[0].tolist()


@pytest.mark.parametrize("cls", FORESTS)
def test_out_of_bag_with_several_targets(cls):
    y = TARGETS["gini" if hasattr(cls, "predict_proba") else "squared_error"]
    forest = cls(40, bootstrap=True, oob_score=True, random_state=0).fit(X[:400], y[:400])
    assert forest.oob_score_ == pytest.approx(forest.score(X[400:], y[400:]), abs=0.12)


@pytest.mark.parametrize("cls", TREES_AND_FORESTS)
def test_monotone_constraints_always_hold(cls):
    frame, y = mixed_frame()
    is_classifier = hasattr(cls, "predict_proba")
    y = y > 1 if is_classifier else np.exp(y / 3)
    for criterion in ["gini", "entropy"] if is_classifier else list(TARGETS)[:3]:
        # The constraint on "incomplete" opposes the trend in the data.
        model = small(
            cls, criterion=criterion, monotonic_cst={"normal": 1, "incomplete": -1}, ccp_alpha=1e-4
        )
        model.fit(frame, y)
        for column, sign in model.monotonic_cst.items():
            curves = [outputs(model, frame.assign(**{column: v})) for v in np.linspace(-3, 3, 15)]
            increases = sign * np.diff(np.reshape(curves, (15, len(y), -1))[:, :, -1], axis=0)
            assert increases.min() >= -1e-15
            assert sign < 0 or increases.max() > 0


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (fr.DecisionTreeRegressor(criterion="poisson"), SCORES[:, 0], "y are negative.*row 0"),
        (fr.DecisionTreeRegressor(monotonic_cst=[1] * 4), SCORES, "several targets"),
        (fr.RandomForestClassifier(voting="hard"), SCORES > 0, "voting='hard' takes one target"),
        (fr.DecisionTreeClassifier(prune_on="error"), SCORES > 0, "takes one target"),
        (fr.DecisionTreeClassifier(criterion="misclassification"), SCORES > 0, "takes one target"),
        (fr.GradientBoostingRegressor(), SCORES, "fit a model for each target"),
        (fr.DecisionTreeClassifier(class_weight={0: 2}), SCORES > 0, "number of outputs: 3"),
    ],
)
def test_unsupported_targets_are_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
