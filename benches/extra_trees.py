"""The extra-trees suite of run.py, with the tables and the settings of the forest suite."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import forests
from workloads import Workload

WORKLOADS = forests.WORKLOADS
CLASS_LOSS = forests.CLASS_LOSS
LOSS_REFERENCE = forests.LOSS_REFERENCE


def fit(module: str, work: Workload, threads: int) -> tuple[Any, Callable]:
    return forests.like_sklearn(importlib.import_module(module), work, threads, "ExtraTrees")


LIBRARIES = {
    "forestrs": partial(fit, "forestrs"),
    "scikit-learn": partial(fit, "sklearn.ensemble"),
    "intelex": partial(fit, "sklearnex.ensemble"),
}
