"""The parameters that several estimators share."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ._params import (
    FLAG,
    FRACTION,
    NONE,
    SEQUENCE,
    Allowed,
    Params,
    instance,
    integer,
    is_integer,
    number,
    one_of,
    param,
)
from ._schema import Schema, find_column

MaxFeatures = int | float | Literal["sqrt", "log2"] | None

MAX_TREES = 1_000_000
ON_UNKNOWN = one_of("missing", "raise")
N_JOBS = NONE | Allowed(
    "an integer other than 0", lambda value: is_integer(value) and 0 < abs(value) < 2**31
)
SEED = (
    NONE
    | integer(0, 2**64 - 1)
    | Allowed(
        "a NumPy generator", lambda v: isinstance(v, np.random.RandomState | np.random.Generator)
    )
)
FOLDS = integer(2) | Allowed(
    "a splitter or a list of (train, test) pairs",
    lambda v: not isinstance(v, str) and (hasattr(v, "split") or hasattr(v, "__iter__")),
)


def draw_seed(random_state: Any) -> int:
    if is_integer(random_state):
        return int(random_state)
    # As in scikit-learn, None draws from NumPy's global generator, which `np.random.seed` fixes.
    return int.from_bytes((np.random if random_state is None else random_state).bytes(8), "little")


def count_rows(given: float, n_rows: int) -> int:
    return int(given) if is_integer(given) else math.ceil(given * n_rows)


def count_features(given: MaxFeatures, n_features: int) -> int:
    if given is None:
        return n_features
    if isinstance(given, str):
        return max(1, int(math.sqrt(n_features) if given == "sqrt" else math.log2(n_features)))
    return max(1, min(n_features, int(given if is_integer(given) else given * n_features)))


class Inputs(Params):
    categorical_features: Any = param(
        default="auto",
        allowed=one_of("auto", "from_dtype") | SEQUENCE | NONE,
        doc="'auto' or 'from_dtype': text, category and enum columns. Names, indices or a mask: "
        "those columns, and any text. None: no column.",
    )
    on_unknown: Literal["missing", "raise"] = param(
        default="missing",
        allowed=ON_UNKNOWN,
        doc="What a level that the fit did not see is: a missing value, or an error.",
    )


class Running(Params):
    random_state: Any = param(
        default=None,
        allowed=SEED,
        doc="The same integer gives the same model, on any threads and instruction set.",
    )
    n_jobs: int | None = param(
        default=None,
        allowed=N_JOBS,
        doc="Threads. None or -1 is every core that the process may use, -2 all but one.",
    )
    verbose: bool | int | None = param(
        default=None,
        allowed=NONE | FLAG | integer(0),
        doc="Whether to show a progress bar. None: on a terminal or in a notebook, after 2 s.",
    )


class Monotonic(Params):
    monotonic_cst: Any = param(
        default=None,
        allowed=NONE | SEQUENCE | instance(Mapping, "a dict"),
        doc="1 where predictions must rise with a feature, -1 where fall, else 0: "
        "a list, or a dict by column.",
    )

    def _directions(self, schema: Schema) -> list[int]:
        given, n_features = self.monotonic_cst, len(schema.fields)
        if isinstance(given, Mapping):
            by_place = {
                find_column("monotonic_cst", c, schema.names, n_features): d
                for c, d in given.items()
            }
            given = [by_place.get(place, 0) for place in range(n_features)]
        if given is None:
            return []
        if len(given) != n_features or not all(direction in (-1, 0, 1) for direction in given):
            raise ValueError(
                f"monotonic_cst has shape {len(given)} but the input data X has {n_features} "
                "features."
                if len(given) != n_features
                else f"monotonic_cst must be None or an array-like of -1, 0 or 1, but is {given}"
            )
        for name, field, direction in zip(schema.labels(), schema.fields, given, strict=True):
            if direction and field.kind == "category":
                raise ValueError(
                    "Categorical features cannot have monotonic constraints: "
                    f"column {name!r} of monotonic_cst is a category without an order"
                )
        return [int(direction) for direction in given]


class TreeShape(Params):
    max_depth: int | None = param(
        default=None, allowed=NONE | integer(1), doc="The most splits on a path."
    )
    max_leaf_nodes: int | None = param(
        default=None,
        allowed=NONE | integer(2),
        doc="The most leaves. With it, the best split in the whole tree is made first.",
    )
    min_samples_split: int | float = param(
        default=2,
        allowed=integer(2) | FRACTION,
        doc="The fewest distinct rows in a node that is split, or that fraction of all rows.",
    )
    min_samples_leaf: int | float = param(
        default=1,
        allowed=integer(1) | FRACTION,
        doc="The fewest distinct rows in a leaf, or that fraction of all rows.",
    )
    min_weight_fraction_leaf: float = param(
        default=0.0, allowed=number(0, 0.5), doc="The least share of the total weight in a leaf."
    )
    min_impurity_decrease: float = param(
        default=0.0,
        allowed=number(0),
        doc="The least fall in impurity, times the node's share of the total weight.",
    )
    max_features: MaxFeatures = param(
        default=None,
        allowed=integer(1) | FRACTION | one_of("sqrt", "log2") | NONE,
        doc="Features drawn for each node: a count, a fraction, 'sqrt', 'log2', or None for all.",
    )

    def _shape_options(self, n_rows: int, n_features: int) -> dict[str, Any]:
        return {
            "max_depth": self.max_depth,
            "max_leaf_nodes": self.max_leaf_nodes,
            "min_samples_split": count_rows(self.min_samples_split, n_rows),
            "min_samples_leaf": count_rows(self.min_samples_leaf, n_rows),
            "min_weight_fraction_leaf": self.min_weight_fraction_leaf,
            "min_impurity_decrease": self.min_impurity_decrease,
            "max_features": count_features(self.max_features, n_features),
        }


class NumberCriterion(Params):
    criterion: Literal["squared_error", "absolute_error", "poisson"] = param(
        default="squared_error",
        allowed=one_of("squared_error", "absolute_error", "poisson", "friedman_mse"),
        doc="What splits reduce: 'squared_error', 'absolute_error' (leaves are medians), or "
        "'poisson' deviance.",
    )

    def __post_init__(self) -> None:
        if str(self.criterion) == "friedman_mse":
            message = "criterion='friedman_mse' makes the trees of 'squared_error'; give that name"
            warnings.warn(message, FutureWarning, stacklevel=4)


class ClassCriterion(Params):
    criterion: Literal["gini", "entropy", "log_loss", "misclassification"] = param(
        default="gini",
        allowed=one_of("gini", "entropy", "log_loss", "misclassification"),
        doc="What splits reduce: 'gini', 'entropy' (or 'log_loss'), or 'misclassification'.",
    )


CLASS_WEIGHT = (
    instance(dict, "a dict")
    | Allowed(
        "a list of dicts", lambda v: isinstance(v, list) and all(isinstance(d, dict) for d in v)
    )
    | one_of("balanced")
    | NONE
)


class ClassWeight(Params):
    class_weight: Any = param(
        default=None,
        allowed=CLASS_WEIGHT,
        doc="A dict of factors on each label's weights, or a list of those for several targets; "
        "'balanced' gives every class the same total.",
    )


class FixedPruning(Params):
    ccp_alpha: float = param(
        default=0.0,
        allowed=number(0),
        doc="The price of a leaf in pruning each tree; 0 prunes nothing.",
    )


class Pruning(Params):
    ccp_alpha: float | Literal["cv"] = param(
        default=0.0,
        allowed=number(0) | one_of("cv"),
        doc="The price of a leaf in pruning; 0 prunes nothing, and 'cv' cross-validates it.",
    )
    cv: Any = param(
        default=10,
        allowed=FOLDS,
        doc="For ccp_alpha='cv': a number of folds, a splitter, or (train, test) index pairs.",
    )
    cv_rule: Literal["min", "1se"] = param(
        default="min",
        allowed=one_of("min", "1se"),
        doc="Keep the tree of least held-out loss, or the smallest within one standard error.",
    )


class PruningLoss(Params):
    prune_on: Literal["impurity", "error"] = param(
        default="impurity",
        allowed=one_of("impurity", "error"),
        doc="The loss that pruning weighs: the criterion's impurity, or misclassification.",
    )


class WarmStart(Params):
    warm_start: bool = param(
        default=False, allowed=FLAG, doc="Whether `fit` keeps the trees it has, and adds to them."
    )


class Bootstrap(Params):
    n_estimators: int = param(
        default=100, allowed=integer(1, MAX_TREES), doc="The number of trees.", kw_only=False
    )
    bootstrap: bool = param(
        default=True,
        allowed=FLAG,
        doc="Whether each tree draws rows with replacement. Weights are then the odds of the draw.",
    )
    max_samples: int | float | None = param(
        default=None,
        allowed=NONE | number(0, 2**30, ends="(]"),
        doc="Rows drawn for a tree: a count, a fraction of the total weight, or None for all.",
    )
    count_repeats: bool = param(
        default=False,
        allowed=FLAG,
        doc="Whether min_samples_split counts a row as often as it was drawn, as R does.",
    )
    oob_score: Any = param(
        default=False,
        allowed=FLAG | Allowed("a function", callable),
        doc="Whether to score each row by the trees that did not see it; or metric(y, predicted).",
    )


class Buckets(Params):
    max_bins: int | None = param(
        default=256,
        allowed=NONE | integer(2),
        doc="The most thresholds tried for a feature in a large node. None tries every one.",
    )


class Voting(Params):
    voting: Literal["soft", "hard"] = param(
        default="soft",
        allowed=one_of("soft", "hard"),
        doc="'soft' averages the trees' class shares; 'hard' counts their votes.",
    )
