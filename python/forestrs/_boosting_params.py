"""The parameters of gradient boosting, and their form for the native code."""

import math
from itertools import combinations
from typing import Any, Literal

from ._groups import (
    MAX_TREES,
    MaxFeatures,
    Monotonic,
    TreeShape,
    WarmStart,
    count_features,
    count_rows,
)
from ._params import (
    FLAG,
    FRACTION,
    NONE,
    SEQUENCE,
    integer,
    number,
    one_of,
    param,
    redefault,
)
from ._schema import Schema, find_column

_SHARE = number(0, 1, ends="()")
_MOST_FEATURES_IN_PAIRS = 1000


class Rounds(WarmStart):
    n_estimators: int | None = param(
        default=None,
        allowed=NONE | integer(1, MAX_TREES),
        doc="The number of rounds. None is 100, or up to 1,000 with early stopping.",
        kw_only=False,
    )
    learning_rate: float = param(
        default=0.1, allowed=number(0, 1000, ends="(]"), doc="The factor that shrinks each tree."
    )
    init: Literal["zero"] | None = param(
        default=None, allowed=NONE | one_of("zero"), doc="None starts from the best constant."
    )
    subsample: float = param(
        default=1.0,
        allowed=number(0, 1, ends="(]"),
        doc="The share of rows drawn for each round, without replacement.",
    )
    early_stopping: bool | Literal["auto"] = param(
        default="auto",
        allowed=FLAG | one_of("auto"),
        doc="Whether to stop when the validation loss stalls, and keep the best round. 'auto': if "
        "n_iter_no_change is given, or n_estimators is not and there is X_val or over 10,000 rows.",
    )
    n_iter_no_change: int | None = param(
        default=None,
        allowed=NONE | integer(1),
        doc="Rounds without a gain before stopping. None is 10.",
    )
    validation_fraction: float | int = param(
        default=0.1,
        allowed=_SHARE | integer(1),
        doc="The share or number of rows held out to stop early, if there is no X_val.",
    )
    tol: float = param(
        default=1e-7,
        allowed=number(0, 1),
        doc="The least relative fall in validation loss that is a gain.",
    )


class BoostedShape(Rounds, Monotonic):
    max_leaf_nodes: int | None = redefault(TreeShape, "max_leaf_nodes", default=31)
    max_depth: int | None = redefault(TreeShape, "max_depth", default=None)
    max_features: MaxFeatures = redefault(TreeShape, "max_features", default=None)
    min_samples_leaf: int | float | None = param(
        default=None,
        allowed=NONE | integer(1) | FRACTION,
        doc="The fewest rows in a leaf, or that fraction of all rows. "
        "None is a fiftieth of them, up to 20.",
    )
    l2_regularization: float = param(
        default=0.0,
        allowed=number(0),
        doc="Added to each leaf's curvature, which shrinks small leaves.",
    )
    max_bins: int | None = param(
        default=255,
        allowed=NONE | integer(2, 255),
        doc="The most bins of a numeric feature. None tries every threshold.",
    )
    interaction_cst: Any = param(
        default=None,
        allowed=NONE | one_of("pairwise", "no_interactions") | SEQUENCE,
        doc="Sets of columns that may meet on a path; those in no set form one more. "
        "Or 'pairwise', or 'no_interactions'.",
    )

    def _shape_options(self, schema: Schema, n_rows: int) -> dict[str, Any]:
        n_features, leaf = len(schema.fields), self.min_samples_leaf
        return {
            "learning_rate": self.learning_rate,
            "start_from_zero": self.init == "zero",
            "subsample": self.subsample,
            "tolerance": self.tol,
            "max_leaf_nodes": self.max_leaf_nodes,
            "max_depth": self.max_depth,
            "max_features": count_features(self.max_features, n_features) / n_features,
            "min_samples_leaf": min(20, math.ceil(n_rows / 50))
            if leaf is None
            else count_rows(leaf, n_rows),
            "l2_regularization": self.l2_regularization,
            "max_bins": self.max_bins,
            "monotonic": self._directions(schema),
            "interactions": self._interactions(schema),
        }

    def _interactions(self, schema: Schema) -> list[list[int]]:
        given, n_features = self.interaction_cst, len(schema.fields)
        if isinstance(given, str):
            if given == "pairwise" and n_features > _MOST_FEATURES_IN_PAIRS:
                raise ValueError(
                    f"interaction_cst='pairwise' takes {_MOST_FEATURES_IN_PAIRS} features at most"
                )
            return list(map(list, combinations(range(n_features), 1 + (given == "pairwise"))))
        groups = [] if given is None else given
        if not all(SEQUENCE.holds(group) for group in groups):
            raise ValueError(
                f"interaction_cst must be a list of lists of columns, but is {given!r}"
            )
        return [
            [find_column("interaction_cst", c, schema.names, n_features) for c in group]
            for group in groups
        ]


class NumberLoss(BoostedShape):
    loss: Literal["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma"] = (
        param(
            default="squared_error",
            allowed=one_of(
                "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma"
            ),
            doc="'squared_error', 'absolute_error', 'huber', 'quantile', 'poisson' or 'gamma'.",
        )
    )
    alpha: float = param(
        default=0.9,
        allowed=_SHARE,
        doc="The quantile of the residuals' sizes at which Huber's loss turns linear.",
    )
    quantile: float | None = param(
        default=None,
        allowed=NONE | _SHARE,
        doc="The quantile that loss='quantile' predicts. None is alpha.",
    )


class ClassLoss(BoostedShape):
    loss: Literal["log_loss"] = param(
        default="log_loss", allowed=one_of("log_loss"), doc="What the rounds reduce."
    )
