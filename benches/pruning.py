"""The pruning suite of run.py: one fully grown tree, pruned by 10-fold cross-validation.

rpart needs `Rscript` on the path.
"""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import trees
from workloads import Workload

WORKLOADS = trees.WORKLOADS
CLASS_LOSS = "brier"
LOSS_REFERENCE = "rpart"


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    import forestrs

    # rpart prunes classification trees on the misclassification rate.
    params = {"prune_on": "error"} if work.n_classes else {}
    return trees.fit_tree(forestrs, work, ccp_alpha="cv", n_jobs=threads, **params)


def rpart(work: Workload, threads: int) -> tuple[Any, Callable]:
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([work.x, work.y]).astype(np.float64).tofile(Path(folder, "train"))
        work.x_test.astype(np.float64).tofile(Path(folder, "test"))
        script = Path(__file__).with_name("rpart.R")
        command = ["Rscript", script, str(work.x.shape[1]), str(work.n_classes)]
        subprocess.run(command, cwd=folder, check=True)
        fit_s, predict_s, *predicted = np.fromfile(Path(folder, "result"))
    shape = (len(work.x_test), -1) if work.n_classes else (-1,)
    return SimpleNamespace(own_times=(fit_s, predict_s)), lambda _: np.reshape(predicted, shape)


LIBRARIES = {"forestrs": forestrs, "rpart": rpart}
