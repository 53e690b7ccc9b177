"""The base class of the two random forests, whose "auto" parameters are chosen by pilot fits."""

from typing import Any, Literal

from forestrs._core.params import FLAG, one_of, param, shared
from forestrs._core.shared_params import MAX_FEATURES, MIN_SAMPLES_LEAF
from forestrs.forest._base import DEFAULT_MAX_BINS, MAX_BINS, MAX_SAMPLES, Forest
from forestrs.tree._cart import Thresholds


class RandomForest(Forest):
    max_bins: int | None = shared(MAX_BINS, default=DEFAULT_MAX_BINS)
    max_features: Any = shared(
        MAX_FEATURES.or_auto("'auto' chooses it by the out-of-bag error of small pilot forests."),
        default="auto",
    )
    min_samples_leaf: Any = shared(
        MIN_SAMPLES_LEAF.or_auto(
            "'auto' lets the pilot forests choose it if max_features is 'auto', and is otherwise 1."
        ),
        default="auto",
    )
    max_samples: Any = shared(
        MAX_SAMPLES.or_auto(
            "'auto' draws as many as there are, or twice that if the pilot forests find little "
            "noise. Doubling needs max_features and min_samples_leaf to be 'auto', and "
            "oob_score to be off."
        ),
        default="auto",
    )
    shuffle_levels: bool | Literal["auto"] = param(
        default="auto",
        allowed=FLAG | one_of("auto"),
        doc="Whether a node orders a category's levels at random when their means differ by "
        "little more than noise. 'auto' does so if max_features is 'auto'.",
    )

    def _thresholds(self) -> Thresholds:
        return self.max_bins
