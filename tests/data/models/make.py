"""Writes saved models with their outputs. Run it once for each new format version, from `tests/`,
as `python -m data.models.make VERSION`. Files of older versions must stay."""

import json
import sys
from pathlib import Path

import forestrs as fr
import numpy as np
import pandas as pd
from support import mixed_frame, small, target_for

X, y = mixed_frame(200)
X = X.drop(columns="day")
X["colour"] = pd.Categorical(X["colour"], ["green", "grey", "blue", "red"], ordered=True)
labels = np.array(["low", "mid", "top"])[target_for(None, y)]
cases = {
    "binary": (fr.GradientBoostingClassifier, {}, y > 1),
    "hard": (fr.RandomForestClassifier, {"voting": "hard", "oob_score": True}, y > 1),
    "poisson": (fr.GradientBoostingRegressor, {"loss": "poisson"}, y * y),
    "medians": (fr.DecisionTreeRegressor, {"criterion": "absolute_error", "ccp_alpha": "cv"}, y),
    "kept": (fr.RandomForestRegressor, {"keep_targets": True, "oob_score": True}, y),
    "several": (fr.ExtraTreesClassifier, {}, np.c_[labels, labels[::-1]]),
}
records = json.loads(mixed_frame(12, seed=1)[0][X.columns].to_json(orient="records"))
folder, version, outputs = Path(__file__).parent, f"v{int(sys.argv[1])}", {}
for name, (cls, params, target) in cases.items():
    size = {} if "Decision" in cls.__name__ else {"n_estimators": 3}
    model = small(cls, max_leaf_nodes=7, **size, **params).fit(X, target)
    model.save(folder / f"{version}-{name}.frs")
    predict = getattr(model, "predict_proba_one", model.predict_one)
    outputs[f"{version}-{name}.frs"] = [np.ravel(predict(record)).tolist() for record in records]
(folder / f"{version}.json").write_text(json.dumps({"records": records, "outputs": outputs}))
