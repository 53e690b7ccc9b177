"""An exported model gives the same predictions in onnxruntime as in forestrs."""

import forestrs as fr
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import CLASSIFIERS, ESTIMATORS, mixed_frame, small, target_for

X, Y = mixed_frame(600)


def run_in_onnx(model, data):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    if isinstance(data, np.ndarray):
        return session.run(None, {"X": data})

    def column(entry):
        values = data[[entry.name]]
        if entry.name == "day":
            values = (values - pd.Timestamp(0)) / pd.Timedelta(seconds=1)
        is_text = entry.type == "tensor(string)"
        return values.fillna("").to_numpy(object) if is_text else values.to_numpy(float)

    return session.run(None, {entry.name: column(entry) for entry in session.get_inputs()})


def assert_onnx_agrees(model, data):
    found = run_in_onnx(model, data)
    if hasattr(model, "classes_"):
        assert_allclose(found[1], model.predict_proba(data), atol=1e-12)
        is_untied = np.diff(np.sort(found[1]), prepend=0)[:, -1] > 1e-9
        assert_array_equal(found[0][is_untied], model.predict(data)[is_untied])
    else:
        assert_allclose(found[0], model.predict(data), rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_estimator_with_missing_values_and_categories(cls):
    new = mixed_frame(seed=1)[0]
    new.loc[::7, ["town", "count"]] = ["unseen", 99]
    for n_classes in (1, 2, 4) if cls in CLASSIFIERS else (0,):
        y = target_for(cls, Y, n_classes or 2)
        y = np.array(list("abcd"))[y] if n_classes == 4 else y
        assert_onnx_agrees(small(cls, categorical_features=["count"]).fit(X, y), new)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (fr.RandomForestClassifier(5, voting="hard", max_depth=3), target_for(None, Y)),
        (fr.RandomForestClassifier(5, voting="hard", max_depth=3), Y > 1),
        (fr.RandomForestClassifier(5, min_samples_leaf=9), target_for(None, Y, 12)),
        (fr.GradientBoostingRegressor(9, loss="poisson"), Y * Y),
        (fr.ExtraTreesRegressor(5), np.c_[Y, Y > 1]),
        (fr.DecisionTreeRegressor(), Y * 0),
    ],
)
def test_hard_votes_many_classes_poisson_and_unusual_targets(model, y):
    assert_onnx_agrees(model.fit(X, y), X)


def test_close_and_extreme_values_stay_apart():
    x = np.array([[1.7e9], [1.7e9 + 1], [np.inf], [-np.inf], [np.nan], [1e-300], [0]])
    assert_array_equal(run_in_onnx(fr.DecisionTreeRegressor().fit(x, range(7)), x)[0], range(7))


def test_several_class_targets():
    model = small(fr.RandomForestClassifier).fit(X, np.c_[Y > 1, target_for(None, Y)])
    for found, expected in zip(run_in_onnx(model, X)[1::2], model.predict_proba(X), strict=True):
        assert_allclose(found, expected, atol=1e-12)
