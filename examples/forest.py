"""A random forest on a frame as it comes: baseball salaries, with text columns."""

from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd

players = pd.read_csv(Path(__file__).parents[1] / "tests/data/hitters.csv").dropna(subset="Salary")
X, y = players.drop(columns="Salary"), np.log(players["Salary"])

forest = fr.RandomForestRegressor(500, oob_score=True, random_state=0).fit(X, y)

print(f"{forest!r} on {len(X)} players")
print(f"Out-of-bag R² of log salary: {forest.oob_score_:.3f}")
for n_trees in (1, 10, 100, 500):
    print(f"  mean squared error with {n_trees:3} trees: {forest.oob_curve_[n_trees - 1]:.3f}")
print("Most important features:")
print(pd.Series(forest.feature_importances_, X.columns).nlargest(5).round(3).to_string())
