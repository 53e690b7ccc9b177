"""A random forest's automatic settings."""

import math
from typing import Any, Literal

import numpy as np

from . import _native
from ._fitted import Training
from ._forest import Forest
from ._groups import Bootstrap, Buckets, TreeShape
from ._holdouts import find_groups
from ._params import FLAG, automatic, is_auto, one_of, param
from ._progress import progress

_LEAST_ROWS = 200
_SAMPLED_ROWS = (8000, 40_000)
_MOST_OUTPUTS = 2**22


class Piloted(Buckets, Forest):
    max_features: Any = automatic(
        TreeShape,
        "max_features",
        default="auto",
        doc="'auto': by the out-of-bag error of a few small forests.",
    )
    min_samples_leaf: Any = automatic(
        TreeShape,
        "min_samples_leaf",
        default="auto",
        doc="'auto': chosen with max_features='auto', or else 1.",
    )
    max_samples: Any = automatic(
        Bootstrap,
        "max_samples",
        default="auto",
        doc="'auto': None, or twice that if both the others are 'auto' and find little noise, "
        "without oob_score.",
    )
    shuffle_levels: bool | Literal["auto"] = param(
        default="auto",
        allowed=FLAG | one_of("auto"),
        doc="Whether a node cuts a category's levels in a random order where their means differ "
        "little more than noise's would. 'auto': if max_features is.",
    )

    def _choose(self, training: Training, seed: int) -> dict[str, Any]:
        n_features = len(training.schema.fields)
        first = (
            math.isqrt(n_features)
            if training.labels
            else max(math.ceil(n_features / 3), min(5, n_features // 2 + 1))
        )
        plain = {"max_features": first, "min_samples_leaf": 1, "max_samples": None}
        plain["shuffle_levels"] = is_auto(self.max_features)
        chosen = {name: value for name, value in plain.items() if is_auto(getattr(self, name))}
        if "max_features" not in chosen or training.n_rows < _LEAST_ROWS:
            return chosen
        quarter = min(max(training.n_rows // 4, _SAMPLED_ROWS[0]), _SAMPLED_ROWS[1])
        most = min(quarter, _MOST_OUTPUTS // max(1, sum(map(len, training.labels))))
        sample = training
        if training.n_rows > most:
            rng = np.random.RandomState(seed % 2**32)
            sample = training.take(np.sort(rng.permutation(training.counted_rows())[:most]))
        options = self._with(chosen)._tree_options(sample, seed)
        groups = find_groups(sample, seed, self.n_jobs)
        with progress(False, "", 0, "") as watch:
            chosen["max_features"], leaf, wants_more_rows = _native.pilot_forest(
                sample.native(), groups, options, "min_samples_leaf" in chosen, self.n_jobs, watch
            )
        if "min_samples_leaf" in chosen:
            chosen["min_samples_leaf"] = leaf
        if "max_samples" in chosen and wants_more_rows and self.bootstrap and not self.oob_score:
            chosen["max_samples"] = min(2 * training.n_rows, _native.MAX_ROWS)
        return chosen
