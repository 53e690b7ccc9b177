"""Predict which stores sell well, from a frame with text and missing values. Saves three plots."""

from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd
from matplotlib import pyplot

stores = pd.read_csv(Path(__file__).parents[1] / "tests/data/carseats.csv")
y = np.where(stores.pop("Sales") > 8, "High", "Low")
# The table is complete, so remove 5% of its values to resemble real data.
X = stores.mask(np.random.default_rng(0).random(stores.shape) < 0.05)
X_train, X_test, y_train, y_test = fr.train_test_split(X, y, random_state=0)

# Each family has a default grid, and each search gets the same ten folds.
tree = fr.tune(fr.DecisionTreeClassifier(), X_train, y_train, scoring="accuracy", rule="1se")
forest = fr.tune(fr.RandomForestClassifier(), X_train, y_train)
boosting = fr.tune(fr.GradientBoostingClassifier(), X_train, y_train)

print(fr.export_text(tree.best_estimator_), forest, sep="\n", end="\n\n")
print(fr.compare({"tree": tree, "forest": forest, "boosting": boosting}), end="\n\n")
print(f"Boosting's test accuracy: {boosting.best_estimator_.score(X_test, y_test):.2f}")

tree.plot()
pyplot.savefig("stores_tree.png")
boosting.plot()
pyplot.savefig("stores_boosting.png")
fr.plot_predictions(boosting, X_test, y_test)
pyplot.savefig("stores_confusion.png")
