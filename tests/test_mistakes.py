"""A newcomer's common mistakes get errors and warnings that say what to do."""

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import mixed_frame

X, Y = mixed_frame(600)
LABELS = np.where(Y > 1, "yes", "no")


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda model: model.predict_one(X[:1]), "give a frame to predict"),
        (lambda model: model.predict(X.iloc[0]), "predict_one"),
        (lambda model: model.predict(X.iloc[0].to_dict()), "predict_one"),
        (lambda model: model.predict(pl.LazyFrame({"a": [1]})), "collect"),
        (lambda model: model.fit(X, "normal"), r"X.pop\('normal'\)"),
        (lambda model: model.score(X, (Y > 1) * 1), "the classes are"),
        (lambda model: type(model)(num_leaves=3), "mean 'max_leaf_nodes'"),
        (lambda model: type(model)(n_estimator=3), "mean 'n_estimators'"),
        (lambda model: model.set_params(max_iter=3), "mean 'n_estimators'"),
    ],
)
def test_an_error_says_what_to_do(mistake, advice):
    model = fr.GradientBoostingClassifier(2).fit(X, LABELS)
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake(model)


def test_all_misread_columns_are_named_at_once():
    frame = pd.DataFrame({"a": ["x", "x "], "b": [1, 2], "c": ["2020-01-02", "2020-01-03"]})
    with pytest.raises(ValueError, match=r"column 'a'.*spaces.*\ncolumn 'c'.*dates"):
        fr.DecisionTreeRegressor().fit(frame, [0, 1])


def test_one_tree_warns_of_a_column_of_names():
    named = X.assign(name=[f"row {row}" for row in range(len(X))])
    with pytest.warns(UserWarning, match=r"\['name'\].*by heart"):
        fr.DecisionTreeRegressor().fit(named, Y)
    fr.DecisionTreeRegressor(categorical_features=["name"]).fit(named, Y)


def test_a_tuning_result_forwards_or_points_to_its_best_estimator():
    tuned = fr.tune(fr.DecisionTreeRegressor(max_depth=2), X, Y, grid={}, cv=2)
    assert fr.export_text(tuned) == fr.export_text(tuned.best_estimator_)
    with pytest.raises(AttributeError, match=r"best_estimator_\.save"):
        _ = tuned.save


def test_a_default_boosters_curves_start_together():
    model = fr.GradientBoostingClassifier(random_state=0).fit(X, LABELS)
    assert model.validation_score_[0] == pytest.approx(model.train_score_[0], rel=0.01)
