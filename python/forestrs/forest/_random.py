"""What the two random forests share: parameters that a pilot may choose."""

from typing import Any, Literal

from forestrs._core.params import FLAG, one_of, param, shared
from forestrs._core.shared_params import MAX_FEATURES, MIN_SAMPLES_LEAF
from forestrs.forest._base import MAX_BINS, MAX_SAMPLES, Forest
from forestrs.tree._cart import Thresholds


class RandomForest(Forest):
    max_bins: int | None = shared(MAX_BINS, default=256)
    max_features: Any = shared(
        MAX_FEATURES.or_auto("'auto': by the out-of-bag error of a few small forests."),
        default="auto",
    )
    min_samples_leaf: Any = shared(
        MIN_SAMPLES_LEAF.or_auto("'auto': chosen with max_features='auto', or else 1."),
        default="auto",
    )
    max_samples: Any = shared(
        MAX_SAMPLES.or_auto(
            "'auto': None, or twice that if both the others are 'auto' and find little noise, "
            "without oob_score."
        ),
        default="auto",
    )
    shuffle_levels: bool | Literal["auto"] = param(
        default="auto",
        allowed=FLAG | one_of("auto"),
        doc="Whether a node puts a category's levels in a random order if their means differ "
        "little more than noise would make them. 'auto': if max_features is.",
    )

    def _thresholds(self) -> Thresholds:
        return self.max_bins
