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

OPEN_FRACTION = number(0, 1, ends="()")
# interaction_cst="pairwise" lists all pairs, whose number grows with the square of the features.
_MAX_PAIRWISE_FEATURES = 1000
# This is far above any useful learning rate, so it only catches mistakes.
_MAX_LEARNING_RATE = 1000
AUTO = one_of("auto")


def _auto_doc(single_booster_value: object) -> str:
    """The sentence of a parameter's documentation that explains its "auto" value."""
    return f"'auto' is chosen from the data, or is {single_booster_value} for a single booster."


class BoosterParams(Estimator):
    n_estimators: int | None = param(
        default=None,
        allowed=NONE | integer(1, _native.MAX_TREES),
        doc="The number of rounds of a single booster. None chooses the rounds from the data, "
        "and averages a few boosters.",
        kw_only=False,
    )
    learning_rate: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0, _MAX_LEARNING_RATE, ends="(]") | AUTO,
        doc=f"The factor that shrinks each tree. {_auto_doc(0.1)}",
    )
    init: Literal["zero"] | None = param(
        default=None,
        allowed=NONE | one_of("zero"),
        doc="The initial raw score. None is the constant that minimizes the loss, and 'zero' is 0.",
    )
    subsample: float = param(
        default=1.0,
        allowed=number(0, 1, ends="(]"),
        doc="The fraction of rows drawn for each round, without replacement.",
    )
    early_stopping: bool | Literal["auto"] = param(
        default="auto",
        allowed=FLAG | one_of("auto"),
        doc="Whether a single booster stops when the validation loss no longer improves, and "
        "keeps the rounds up to the best one. 'auto' does so if n_iter_no_change is given, "
        "or if X_val is given and n_estimators is not.",
    )
    n_iter_no_change: int | None = param(
        default=None,
        allowed=NONE | integer(1),
        doc="Early stopping ends the fit after this many rounds without improvement. None is 10.",
    )
    validation_fraction: float | int | Literal["auto"] = param(
        default="auto",
        allowed=OPEN_FRACTION | integer(1) | AUTO,
        doc="The fraction or number of rows held out for validation when there is no X_val. "
        f"{_auto_doc(0.1)}",
    )
    tol: float = param(
        default=1e-7,
        allowed=number(0, 1),
        doc="The smallest relative decrease in validation loss that counts as an improvement.",
    )
    warm_start: bool = shared(WARM_START, default=False)
    max_leaf_nodes: Any = shared(MAX_LEAF_NODES.or_auto(_auto_doc(31)), default="auto")
    max_depth: int | None = shared(MAX_DEPTH, default=None)
    max_features: Any = shared(MAX_FEATURES.or_auto(_auto_doc("all")), default="auto")
    min_samples_leaf: Any = shared(
        MIN_SAMPLES_LEAF.or_auto(_auto_doc("a fiftieth of the rows, up to 20")), default="auto"
    )
    l2_regularization: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0) | AUTO,
        doc="Added to each leaf's sum of hessians, which shrinks the values of small leaves. "
        f"{_auto_doc(0)}",
    )
    depth_decay: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0, 1, ends="[)") | AUTO,
        doc="Shrinks deep splits: at depth k, the difference between a node's value and each "
        "child's is multiplied by (1 − depth_decay)ᵏ. "
        f"{_auto_doc(0)}",
    )
    splitter: Literal["best", "random", "auto"] = param(
        default="auto",
        allowed=one_of("best", "random", "auto"),
        doc="'best' tries every bin of a feature, and 'random' tries one. 'auto' uses both among "
        "averaged boosters, and 'best' for a single booster or if max_leaf_nodes or "
        "max_depth is given.",
    )
    max_bins: int | None = param(
        default=_native.MAX_BINS,
        allowed=NONE | integer(2, _native.MAX_BINS),
        doc="The maximum number of bins for a numeric feature. None tries every threshold.",
    )
    interaction_cst: Any = param(
        default=None,
        allowed=NONE | one_of("pairwise", "no_interactions") | SEQUENCE,
        doc="Lists of columns that may appear together on a path from root to leaf. The columns "
        "in no list form one further list. 'pairwise' allows any two columns, and "
        "'no_interactions' only one.",
    )

    def _objective(self) -> tuple[str, float]:
        """The name of the loss, and its quantile if it takes one."""
        raise NotImplementedError

    def _boost_params(self, schema: Schema, seed: int) -> dict[str, Any]:
        """The fields of the native `BoostParams`."""
        given = self._native_params()
        n_features = len(schema.fields)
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
            "monotonic": self._monotonic_directions(schema),
            "interactions": self._interactions(schema),
            "start_from_zero": self.init == "zero",
            "patience": self.n_iter_no_change,
            "validation_size": given["validation_fraction"],
            "tolerance": self.tol,
            "seed": seed,
        }

    def _interactions(self, schema: Schema) -> list[list[int]]:
        given = self.interaction_cst
        n_features = len(schema.fields)
        if isinstance(given, str):
            if given == "pairwise" and n_features > _MAX_PAIRWISE_FEATURES:
                raise ValueError(
                    f"interaction_cst='pairwise' takes {_MAX_PAIRWISE_FEATURES} features at most"
                )
            group_size = 2 if given == "pairwise" else 1
            return [list(group) for group in combinations(range(n_features), group_size)]
        groups = [] if given is None else given
        if not all(SEQUENCE.holds(group) for group in groups):
            raise ValueError(
                f"interaction_cst must be a list of lists of columns, but is {given!r}"
            )
        return [
            [find_column("interaction_cst", column, schema.names, n_features) for column in group]
            for group in groups
        ]
