"""Boosting's automatic settings: which boosters to average, and their rate and rounds.

`docs/defaults.md` has the measurements behind these rules.
"""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

Settings = dict[str, Any]
"""A booster's parameters, by the estimator's names."""

_LEAST_ROWS_TO_HOLD_OUT = 50
_MOST_SCORES_TO_REFIT = 32_000
_PILOT_RATE = 0.2
_PILOT_DISTANCE = 80
_MOST_ROUNDS = 4000
_WANTED_ROUNDS = 260
_RATES = (0.02, 0.12)
# All rows bear more rounds than a pilot's part of them, and an average more than one booster.
_STRETCH = 1.25


class Size(NamedTuple):
    """What the rules know of a table."""

    n_rows: int
    n_scores: int
    """For each row: one, or the number of classes if that is over two."""
    unit: float
    """The curvature that counts as one row's."""


class Outcome(NamedTuple):
    model: Any
    train_loss: list[float]
    validation_loss: list[float]
    n_rounds: list[int]
    members: list[Settings]


Fit = Callable[[list[Settings]], Outcome]
"""Fits an average. A member with a `validation_fraction` holds out rows that no other does, as far
as the rows go, and stops by them."""


def plain(size: Size) -> Settings:
    """For a given number of rounds, where nothing is random."""
    return {
        "learning_rate": 0.1,
        "max_leaf_nodes": 31,
        "min_samples_leaf": min(20, math.ceil(size.n_rows / 50)),
        "l2_regularization": 0.0,
        "max_features": None,
        "splitter": "best",
    }


def _shapes(size: Size) -> list[Settings]:
    """Each with a `pace`: the rate, relative to the first's, at which it needs as many rounds."""
    leaves = round(31 * min(4, max(1, math.sqrt(size.n_rows / 20_000))))
    deep = {
        "max_leaf_nodes": leaves,
        "min_samples_leaf": min(5, math.ceil(size.n_rows / _LEAST_ROWS_TO_HOLD_OUT)),
        "l2_regularization": size.unit,
        "max_features": None,
        "splitter": "random",
        "pace": 1.0,
    }
    greedy = deep | {"splitter": "best", "max_features": 0.4, "free_levels": 2, "pace": 0.7}
    return [deep, greedy, deep | {"max_leaf_nodes": leaves // 2, "pace": 1.4}, deep]


def _at(rate: float, shapes: list[Settings], **more: Any) -> list[Settings]:
    return [shape | {"learning_rate": rate * shape["pace"]} | more for shape in shapes]


def average(size: Size, given_rate: float | None, fit: Fit) -> Outcome:
    shapes, n_scores = _shapes(size), size.n_rows * size.n_scores
    if size.n_rows < _LEAST_ROWS_TO_HOLD_OUT:
        few = {"max_leaf_nodes": 4, "l2_regularization": min(1, size.unit), "n_estimators": 60}
        return fit(_at(0.05, shapes, **few))
    stopping = {"n_iter_no_change": 15, "patience_share": 0.15}
    if n_scores > _MOST_SCORES_TO_REFIT:
        # A refit would cost more than the few rows that these leave out.
        rate, most = (0.1, 1000) if size.n_scores == 1 else (0.25, 250)
        most = min(_MOST_ROUNDS, math.ceil(most * rate / (given_rate or rate)))
        share = min(0.1, max(0.02, 10_000 / size.n_rows))
        return fit(_at(rate, shapes[:2], n_estimators=most, validation_fraction=share, **stopping))
    most = min(_MOST_ROUNDS, math.ceil(_PILOT_DISTANCE / (given_rate or _PILOT_RATE)))
    pilots = fit(_at(_PILOT_RATE, shapes, n_estimators=most, validation_fraction=0.2, **stopping))
    # The rounds that a booster needs are in inverse proportion to its rate.
    distance = _STRETCH * fmean(pilots.n_rounds) * (given_rate or _PILOT_RATE)
    rate = given_rate or min(max(distance / _WANTED_ROUNDS, _RATES[0]), _RATES[1])
    final = fit(_at(rate, shapes, n_estimators=max(1, round(distance / rate))))
    seen, n_rounds = pilots.validation_loss, len(final.train_loss)
    places = range(0, n_rounds * len(seen), len(seen)) if seen else ()
    return final._replace(validation_loss=[seen[place // n_rounds] for place in places])
