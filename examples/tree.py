"""One tree, pruned by cross-validation. Pictures go to the folder given as the argument."""

import sys
from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd

stores = pd.read_csv(Path(__file__).parents[1] / "tests/data/carseats.csv")
X, y = stores.drop(columns="Sales"), np.where(stores["Sales"] > 8, "High", "Low")

tree = fr.DecisionTreeClassifier(
    ccp_alpha="cv", cv_rule="1se", prune_on="error", min_samples_leaf=5
)
tree.fit(X, y)
print(tree.pruning_table_, end="\n\n")
print(fr.export_text(tree))

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out")
folder.mkdir(exist_ok=True)
fr.plot_tree(tree).figure.savefig(folder / "tree.png")
fr.plot_pruning(tree).figure.savefig(folder / "pruning.png")
print(f"Pictures are in {folder}/")
