"""The parameters of gradient boosting, and their form for the native code."""

from itertools import combinations
from typing import Any, Literal

from ._groups import (
    MAX_TREES,
    Monotonic,
    Running,
    TreeShape,
    WarmStart,
    count_features,
    count_rows,
)
from ._params import (
    FLAG,
    NONE,
    SEQUENCE,
    automatic,
    integer,
    is_auto,
    number,
    one_of,
    param,
    redefault,
)
from ._recipes import Settings
from ._schema import Schema, find_column

_SHARE = number(0, 1, ends="()")
_MOST_FEATURES_IN_PAIRS = 1000
SHOWN = [
    "learning_rate",
    "max_leaf_nodes",
    "min_samples_leaf",
    "l2_regularization",
    "depth_decay",
    "max_features",
    "splitter",
]
"""The automatic parameters whose chosen values a fitted booster shows."""
_AUTOMATIC = [*SHOWN, "validation_fraction"]
AUTO = one_of("auto")


def _by_data(plain: object) -> str:
    return f"'auto': from the data, or in one booster {plain}."


class Rounds(WarmStart):
    n_estimators: int | None = param(
        default=None,
        allowed=NONE | integer(1, MAX_TREES),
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
        allowed=_SHARE | integer(1) | AUTO,
        doc=f"The share or number of rows held out to stop early, without X_val. {_by_data(0.1)}",
    )
    tol: float = param(
        default=1e-7,
        allowed=number(0, 1),
        doc="The least relative fall in validation loss that is a gain.",
    )


class BoostedShape(Rounds, Monotonic, Running):
    max_leaf_nodes: Any = automatic(TreeShape, "max_leaf_nodes", default="auto", doc=_by_data(31))
    max_depth: int | None = redefault(TreeShape, "max_depth", default=None)
    max_features: Any = automatic(TreeShape, "max_features", default="auto", doc=_by_data("all"))
    min_samples_leaf: Any = automatic(
        TreeShape,
        "min_samples_leaf",
        default="auto",
        doc=_by_data("a fiftieth of the rows, up to 20"),
    )
    l2_regularization: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0) | AUTO,
        doc=f"Added to each leaf's hessian, which shrinks small leaves. {_by_data(0)}",
    )
    depth_decay: float | Literal["auto"] = param(
        default="auto",
        allowed=number(0, 1, ends="[)") | AUTO,
        doc="The share by which each level of a tree shrinks its splits' steps more than the one "
        f"above. {_by_data(0)}",
    )
    splitter: Literal["best", "random", "auto"] = param(
        default="auto",
        allowed=one_of("best", "random", "auto"),
        doc="'best' tries every bin of a feature; 'random' tries one. 'auto': both in an average, "
        "unless max_leaf_nodes or max_depth is given, and else 'best'.",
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

    def _settle(self, settings: Settings, n_rows: int, n_features: int) -> Settings:
        """Automatic settings, overruled by those that the user gave, with shares as counts."""
        given: Settings = {name: getattr(self, name) for name in _AUTOMATIC if name in settings}
        given = {name: value for name, value in given.items() if not is_auto(value)}
        if "max_leaf_nodes" in given or self.max_depth is not None:
            given = {"splitter": "best", "depth_decay": 0.0} | given
        settled: Settings = settings | given
        settled["max_features"] = count_features(settled["max_features"], n_features)
        settled["min_samples_leaf"] = count_rows(settled["min_samples_leaf"], n_rows)
        return settled

    def _options(self, settled: Settings, schema: Schema) -> dict[str, Any]:
        """One booster, for the native code."""
        params = self._own_params()
        if params.get("quantile") is not None and params["loss"] != "quantile":
            raise ValueError(
                f"quantile is given, but loss is {params['loss']!r}; set loss='quantile'"
            )
        return (
            {"free_levels": 32, "patience_share": 0.0, "min_rounds": 1, "rate_rises": False}
            | settled
            | {
                "loss": params["loss"],
                "quantile": params.get("quantile") or params.get("alpha", 0.5),
                "patience": settled.get("n_iter_no_change"),
                "start_from_zero": self.init == "zero",
                "subsample": self.subsample,
                "tolerance": self.tol,
                "max_depth": self.max_depth,
                "max_features": settled["max_features"] / len(schema.fields),
                "random_thresholds": settled["splitter"] == "random",
                "max_bins": self.max_bins,
                "monotonic": self._directions(schema),
                "interactions": self._interactions(schema),
            }
        )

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
