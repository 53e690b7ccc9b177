"""Compare one tree with a linear model, a pruned tree and bagged trees. Saves two plots."""

import json
from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd
from matplotlib import pyplot

DATA = Path(__file__).parents[1] / "tests/data"
X = pd.read_csv(DATA / "boston.csv")
y = X.pop("medv")

# Reuse a 70/30 split made in R, so that results match R's. For a new one, use fr.train_test_split.
split = json.loads((DATA / "textbook_tree.json").read_text())["boston"]
X_train, y_train = X.iloc[split["train_rows"]], y.iloc[split["train_rows"]]
X_test, y_test = X.iloc[split["test_rows"]], y.iloc[split["test_rows"]]

# As in R's tree(), a leaf needs five rows, and a split must remove 1% of the variance.
tree = fr.DecisionTreeRegressor(
    min_samples_leaf=5, min_impurity_decrease=0.01 * np.var(y_train)
).fit(X_train, y_train)
print(fr.export_text(tree))

# Grow a large tree, and prune it by cross-validation with the one-standard-error rule.
pruned = fr.DecisionTreeRegressor(min_samples_leaf=5, ccp_alpha="cv", cv_rule="1se")
pruned.fit(X_train, y_train)
print(f"Cross-validation keeps {pruned.get_n_leaves()} leaves.\n")

models = {
    "one tree": tree,
    "linear model": fr.LinearBaseline().fit(X_train, y_train),
    "pruned tree": pruned,
    "bagged trees": fr.BaggedTreesRegressor(500, random_state=0).fit(X_train, y_train),
}
print("Mean squared error on the test rows:")
for name, model in models.items():
    print(f"  {name:14}{np.mean((model.predict(X_test) - y_test) ** 2):.2f}")

fr.plot_tree(tree)
pyplot.savefig("boston_tree.png")
fr.plot_pruning(pruned)
pyplot.savefig("boston_pruning.png")
