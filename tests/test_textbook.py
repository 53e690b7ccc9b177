"""Trees and forests reproduce the results of R's tree, rpart and randomForest packages."""

import forestrs as fr
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import case_data, reference

TEXTBOOK, RPART = reference("textbook_tree"), reference("rpart")


def tree_class_for(case):
    return fr.DecisionTreeClassifier if case["classes"] else fr.DecisionTreeRegressor


def assert_same_tree(model, expected):
    """Compares a tree with R's, which may swap the children of a categorical split."""
    tree, schema = model.tree_, model.schema_
    assert tree.node_count == len(expected)
    stack = [(0, 0)]
    while stack:
        node, their_node = stack.pop()
        theirs = expected[their_node]
        assert tree.n_node_samples[node] == theirs["n"]
        assert_allclose(
            tree.value[node, 0],
            np.divide(theirs["counts"], theirs["n"]) if "counts" in theirs else theirs["value"],
            1e-9,
            1e-12,
        )
        if "feature" not in theirs:
            assert tree.feature[node] < 0
            continue
        feature, children = tree.feature[node], [theirs["left"], theirs["right"]]
        assert schema["column"][feature] == theirs["feature"]
        if "threshold" in theirs:
            assert_allclose(tree.threshold[node], theirs["threshold"], 1e-9)
        else:
            listed = {schema["levels"][feature][code] for code in tree.listed_levels[node]}
            assert listed in (set(theirs["left_levels"]), set(theirs["right_levels"]))
            if (listed == set(theirs["left_levels"])) == tree.missing_go_to_left[node]:
                children.reverse()
        stack += zip([tree.children_left[node], tree.children_right[node]], children, strict=True)


def assert_same_predictions(model, case, expected):
    def predict(rows):
        X = case_data(case, rows)[0]
        return model.predict_proba(X)[:, 1] if case["classes"] else model.predict(X)

    assert_allclose(predict("train_rows"), expected["train_predictions"], 1e-9, 1e-12)
    if case["test_rows"]:
        # Boston's row 272 lies exactly on a threshold, where R goes right and forestrs goes left.
        off_thresholds = np.array(case["test_rows"]) != 272
        assert_allclose(
            predict("test_rows")[off_thresholds],
            np.array(expected["test_predictions"])[off_thresholds],
            1e-9,
        )


@pytest.mark.parametrize("name", TEXTBOOK)
def test_growth_and_pruning_match_r_tree(name):
    case = TEXTBOOK[name]
    X, y = case_data(case)
    model = tree_class_for(case)(**case["sklearn"]).fit(X, y)
    assert_same_tree(model, case["tree"])
    assert_same_predictions(model, case, case)

    for method, expected in case["prune"].items():
        on_error = {"prune_on": "error"} if method == "misclass" else {}
        model = tree_class_for(case)(**case["sklearn"], **on_error).fit(X, y)
        path = model.cost_complexity_pruning_path(X, y)
        # R reports sums over the rows, and for classes the deviance, not the entropy in bits.
        scale = len(y) * (2 * np.log(2) if case["classes"] and not on_error else 1)
        # R lists the grown tree first, even where a smaller one loses nothing.
        first = int(expected["k"][1] == 0)
        assert_array_equal(path.n_leaves, expected["size"][first:])
        assert_allclose(path.ccp_alphas * scale, expected["k"][first:], 1e-9)
        assert_allclose(path.impurities * scale, expected["dev"][first:], 1e-9)
        if method == case["pruned"]["method"]:
            pruned = model.prune(n_leaves=case["pruned"]["best"])
            assert_same_tree(pruned, case["pruned"]["tree"])
            assert_same_predictions(pruned, case, case["pruned"])


def test_a_boston_row_on_a_threshold_goes_left():
    case = TEXTBOOK["boston"]
    model = fr.DecisionTreeRegressor(**case["sklearn"]).fit(*case_data(case))
    X, y = case_data(case, "test_rows")
    assert np.mean((model.predict(X) - y) ** 2) == pytest.approx(26.55335, abs=5e-6)


@pytest.mark.parametrize(("rule", "key"), [("min", "min"), ("1se", "one_se")])
@pytest.mark.parametrize("name", RPART)
def test_cross_validated_pruning_matches_rpart(name, rule, key):
    case = RPART[name]
    X, y = case_data(case)
    folds, control = np.array(case["folds"]), case["control"]
    params = {
        "min_samples_split": control["minsplit"],
        "min_samples_leaf": control["minbucket"],
        "cv": [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in set(folds)],
    }
    if case["classes"]:
        params |= {
            "criterion": case["split"].replace("information", "entropy"),
            "prune_on": "error",
        }
    model = tree_class_for(case)(ccp_alpha="cv", cv_rule=rule, **params).fit(X, y)

    table, exact = model.pruning_table_, case["exact"]
    expected = {
        column: np.array([row[column] for row in exact["table"]]) for column in exact["table"][0]
    }
    assert_array_equal(table["n_leaves"], expected["leaves"])
    assert_allclose(table["alpha"] * len(y), expected["alpha"], 1e-9)
    assert_allclose(table["train_loss"] * len(y), expected["risk"], 1e-9)
    assert_allclose(table["cv_loss"] * len(y) / case["root_risk"], expected["xerror"], 1e-9)
    assert_allclose(table["cv_se"] * len(y) / case["root_risk"], expected["xstd"], 1e-9)
    assert model.get_n_leaves() == exact[key]["leaves"]
    assert model.ccp_alpha_ == table["alpha"][exact[key]["row"]]
    if case[key]["leaves"] == exact[key]["leaves"]:
        assert_same_tree(model, case[key]["tree"])


def test_a_forest_matches_r_random_forest():
    case = reference("caret")
    (X, y), (X_test, y_test) = case_data(case), case_data(case, "test_rows")
    settings = {"max_features": 7, "min_samples_split": 6, "min_samples_leaf": 1, "oob_score": True}
    forests = [
        fr.RandomForestRegressor(500, random_state=s, **settings).fit(X, y) for s in range(5)
    ]
    measured = {
        "test_rmse": [np.sqrt(np.mean((f.predict(X_test) - y_test) ** 2)) for f in forests],
        "oob_mse": [forest.oob_curve_[-1] for forest in forests],
    }
    for name, values in measured.items():
        assert abs(np.mean(values) - case["forest"][name]["mean"]) < 3 * case["forest"][name]["sd"]
    for forest in forests:
        assert set(X.columns[np.argsort(forest.feature_importances_)[-2:]]) == {"rm", "lstat"}
