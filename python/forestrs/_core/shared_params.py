"""The parameters that several estimators share."""

import math
from typing import Any, Literal

import numpy as np

from forestrs._core.params import FLAG, FRACTION, NONE, Allowed, Spec, instance, integer, one_of
from forestrs._input.scalars import is_integer

MaxFeatures = int | float | Literal["sqrt", "log2"] | None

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
    """An integer seed: `random_state` itself if it is an integer, or else a draw from it."""
    if is_integer(random_state):
        return int(random_state)
    # As in scikit-learn, None draws from NumPy's global generator, which `np.random.seed` fixes.
    return int.from_bytes((np.random if random_state is None else random_state).bytes(8), "little")


def count_features(given: MaxFeatures, n_features: int) -> int:
    """The number of features that a value of `max_features` stands for."""
    if given is None:
        return n_features
    if isinstance(given, str):
        return max(1, int(math.sqrt(n_features) if given == "sqrt" else math.log2(n_features)))
    return max(1, min(n_features, int(given if is_integer(given) else given * n_features)))


CLASS_WEIGHT = (
    instance(dict, "a dict")
    | Allowed(
        "a list of dicts", lambda v: isinstance(v, list) and all(isinstance(d, dict) for d in v)
    )
    | one_of("balanced")
    | NONE
)


MAX_DEPTH = Spec(
    NONE | integer(1), "The maximum number of splits from the root to a leaf. None sets no limit."
)
MAX_LEAF_NODES = Spec(
    NONE | integer(2),
    "The maximum number of leaves in a tree. With a limit, the tree grows best first.",
)
MIN_SAMPLES_LEAF = Spec(
    integer(1) | FRACTION,
    "The minimum number of distinct rows in a leaf. A float is a fraction of all rows.",
)
MAX_FEATURES = Spec(
    integer(1) | FRACTION | one_of("sqrt", "log2") | NONE,
    "How many features each node draws at random: a count, a fraction, 'sqrt', 'log2', "
    "or None for all.",
)
WARM_START = Spec(FLAG, "Whether `fit` keeps the trees of the previous fit and adds to them.")
