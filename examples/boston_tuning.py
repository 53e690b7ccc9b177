"""Tune a forest and a booster on the same folds, and compare them. Saves five plots."""

from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd
from matplotlib import pyplot

X = pd.read_csv(Path(__file__).parents[1] / "tests/data/boston.csv")
y = X.pop("medv")
X_train, X_test, y_train, y_test = fr.train_test_split(X, y, random_state=0)
folds = fr.KFold(10, n_repeats=2)

# The fixed settings are the defaults of R's randomForest and gbm.
forest = fr.tune(
    fr.RandomForestRegressor(500, min_samples_split=6, count_repeats=True),
    X_train,
    y_train,
    grid={"max_features": [2, 7, 13]},
    cv=folds,
)
boosting = fr.tune(
    fr.GradientBoostingRegressor(learning_rate=0.1, subsample=0.5, min_samples_leaf=10),
    X_train,
    y_train,
    grid={"max_leaf_nodes": [2, 3, 4], "n_estimators": [50, 100, 150]},  # 1 to 3 splits
    cv=folds,
)
results = {"forest": forest, "boosting": boosting}

for name, result in results.items():
    rmse = np.sqrt(np.mean((result.predict(X_test) - y_test) ** 2))
    importances = pd.Series(result.best_estimator_.feature_importances_, X.columns)
    print(result, f"Test RMSE: {rmse:.3f}", sep="\n")
    print(f"Most important: {importances.nlargest(4).round(2).to_dict()}\n")
    result.plot()
    pyplot.savefig(f"boston_{name}.png")

comparison = fr.compare(results)
print(comparison)
comparison.plot()
pyplot.savefig("boston_comparison.png")
fr.plot_importance(forest)
pyplot.savefig("boston_importance.png")
fr.plot_predictions(forest, X_test, y_test)
pyplot.savefig("boston_predictions.png")
