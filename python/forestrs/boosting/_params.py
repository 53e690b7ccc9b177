"""The parameters of gradient boosting, and their form for the native code."""

from itertools import combinations
from typing import Any, Literal

from forestrs import _native
from forestrs._core.estimator import Estimator
from forestrs._core.params import (
    FLAG,
    NONE,
    SEQUENCE,
    integer,
    is_auto,
    number,
    one_of,
    param,
    shared,
)
from forestrs._core.shared_params import (
    MAX_DEPTH,
    MAX_FEATURES,
    MAX_LEAF_NODES,
    MIN_SAMPLES_LEAF,
    WARM_START,
    count_features,
)
from forestrs._input.schema import Schema, find_column

SHARE = number(0, 1, ends="()")
# The list of all pairs grows with the square of the features.
_MAX_FEATURES_IN_PAIRS = 1000
AUTO = one_of("auto")


def _by_data(plain: object) -> str:
    return f"'auto': from the data, or in one booster {plain}."


class BoosterParams(Estimator):
    n_estimators: int | None = param(
        default=None,
        allowed=NONE | integer(1, _native.MAX_TREES),
        doc="The rounds of one booster. None leaves them to the data, and averages a few boosters.",
        kw_only=False,
    )
    learning_rate: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0, 1000, ends="(]") | AUTO,
        doc=f"The factor that shrinks each tree. {_by_data(0.1)}",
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
        doc="Whether one booster stops when the validation loss stalls, and keeps the best round. "
        "'auto': if n_iter_no_change is given, or X_val is and n_estimators is not.",
    )
    n_iter_no_change: int | None = param(
        default=None,
        allowed=NONE | integer(1),
        doc="Rounds without a gain before stopping. None is 10.",
    )
    validation_fraction: float | int | Literal["auto"] = param(
        default="auto",
        allowed=SHARE | integer(1) | AUTO,
        doc=f"The share or number of rows held out to stop early, without X_val. {_by_data(0.1)}",
    )
    tol: float = param(
        default=1e-7,
        allowed=number(0, 1),
        doc="The least relative fall in validation loss that is a gain.",
    )
    warm_start: bool = shared(WARM_START, default=False)
    max_leaf_nodes: Any = shared(MAX_LEAF_NODES.or_auto(_by_data(31)), default="auto")
    max_depth: int | None = shared(MAX_DEPTH, default=None)
    max_features: Any = shared(MAX_FEATURES.or_auto(_by_data("all")), default="auto")
    min_samples_leaf: Any = shared(
        MIN_SAMPLES_LEAF.or_auto(_by_data("a fiftieth of the rows, up to 20")), default="auto"
    )
    l2_regularization: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0) | AUTO,
        doc=f"Added to each leaf's hessian, which shrinks small leaves. {_by_data(0)}",
    )
    depth_decay: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0, 1, ends="[)") | AUTO,
        doc="A split at depth k moves its children's values only (1 − depth_decay)ᵏ of the way. "
        f"{_by_data(0)}",
    )
    splitter: Literal["best", "random", "auto"] = param(
        default="auto",
        allowed=one_of("best", "random", "auto"),
        doc="'best' tries every bin of a feature; 'random' tries one. 'auto': both in an average, "
        "unless max_leaf_nodes or max_depth is given, and else 'best'.",
    )
    max_bins: int | None = param(
        default=_native.MAX_BINS,
        allowed=NONE | integer(2, _native.MAX_BINS),
        doc="The most bins of a numeric feature. None tries every threshold.",
    )
    interaction_cst: Any = param(
        default=None,
        allowed=NONE | one_of("pairwise", "no_interactions") | SEQUENCE,
        doc="Sets of columns that may meet on a path; those in no set form one more. "
        "Or 'pairwise', or 'no_interactions'.",
    )

    def _objective(self) -> tuple[str, float]:
        """The name of the loss, and its quantile if it takes one."""
        raise NotImplementedError

    def _boost_params(self, schema: Schema, seed: int) -> dict[str, Any]:
        """The fields of the native `BoostParams`."""
        given, n_features = self._given_params(), len(schema.fields)
        return given | {
            "objective": self._objective(),
            "n_rounds": self.n_estimators,
            "max_leaf_nodes": _native.UNLIMITED
            if self.max_leaf_nodes is None
            else given["max_leaf_nodes"],
            "max_features": None
            if is_auto(self.max_features)
            else count_features(self.max_features, n_features),
            "random_thresholds": None if is_auto(self.splitter) else self.splitter == "random",
            "monotonic": self._directions(schema),
            "interactions": self._interactions(schema),
            "start_from_zero": self.init == "zero",
            "patience": self.n_iter_no_change,
            "validation_size": given["validation_fraction"],
            "tolerance": self.tol,
            "seed": seed,
        }

    def _interactions(self, schema: Schema) -> list[list[int]]:
        given, n_features = self.interaction_cst, len(schema.fields)
        if isinstance(given, str):
            if given == "pairwise" and n_features > _MAX_FEATURES_IN_PAIRS:
                raise ValueError(
                    f"interaction_cst='pairwise' takes {_MAX_FEATURES_IN_PAIRS} features at most"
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
