"""Boosting's automatic settings: which boosters to average, and their rate and rounds.

`docs/defaults.md` has the measurements behind these rules.
"""

import math
from collections.abc import Callable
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
# Where the small trees' loss is within these times the large trees', both kinds are averaged.
_TIE = (0.99, 1.02)
_STOPPING = {"n_iter_no_change": 15, "patience_share": 0.15}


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


def _shapes(size: Size, is_small: bool = False) -> list[Settings]:
    """Each with a `pace`: the rate, relative to the first's, at which it needs as many rounds."""
    leaves = 6 if is_small else round(31 * min(4, max(1, math.sqrt(size.n_rows / 20_000))))
    first = {
        "max_leaf_nodes": leaves,
        "min_samples_leaf": min(5, math.ceil(size.n_rows / _LEAST_ROWS_TO_HOLD_OUT)),
        "l2_regularization": size.unit,
        "max_features": None,
        "splitter": "random",
        "pace": 1.0,
    }
    greedy = first | {"splitter": "best", "max_features": 0.4, "free_levels": 2, "pace": 0.7}
    return [first, greedy, first | {"max_leaf_nodes": leaves // 2, "pace": 1.4}, first]


def _at(rate: float, shapes: list[Settings], **more: Any) -> list[Settings]:
    return [shape | {"learning_rate": rate * shape["pace"]} | more for shape in shapes]


def average(size: Size, given_rate: float | None, fit: Fit) -> Outcome:
    """`fit` lets each value that the user gave overrule these, as `given_rate` will."""
    if size.n_rows < _LEAST_ROWS_TO_HOLD_OUT:
        few = {"max_leaf_nodes": 4, "l2_regularization": min(1, size.unit), "n_estimators": 60}
        return fit(_at(0.05, _shapes(size), **few))
    if size.n_rows * size.n_scores <= _MOST_SCORES_TO_REFIT:
        return _after_pilots(size, given_rate, fit)
    # A refit would cost more than the few rows that these leave out.
    rate, most = (0.1, 1000) if size.n_scores == 1 else (0.25, 250)
    most = min(_MOST_ROUNDS, math.ceil(most * rate / (given_rate or rate)))
    share = min(0.1, max(0.02, 10_000 / size.n_rows))
    shapes = _shapes(size)[:2]
    return fit(_at(rate, shapes, n_estimators=most, validation_fraction=share, **_STOPPING))


def _after_pilots(size: Size, given_rate: float | None, fit: Fit) -> Outcome:
    """Quick pilots with large trees and with small ones give the rounds for a fit on all rows."""
    pilot_rate, plans, pilots = given_rate or _PILOT_RATE, [], []
    stopping = _STOPPING | {"validation_fraction": 0.2}
    most = min(_MOST_ROUNDS, math.ceil(_PILOT_DISTANCE / pilot_rate))
    for is_small in (False, True):
        shapes = _shapes(size, is_small)
        pilots.append(fit(_at(pilot_rate, shapes, n_estimators=most, **stopping)))
        # The rounds that a booster needs are in inverse proportion to its rate.
        distance = _STRETCH * sum(pilots[-1].n_rounds) / len(shapes) * pilot_rate
        rate = given_rate or min(max(distance / _WANTED_ROUNDS, _RATES[0]), _RATES[1])
        plans.append(_at(rate, shapes, n_estimators=max(1, round(distance / rate))))
    large, small = (min(pilot.validation_loss, default=0.0) for pilot in pilots)
    n_large = 0 if small < large * _TIE[0] else 2 if small < large * _TIE[1] else 4
    final = fit(plans[0][:n_large] + plans[1][n_large:])
    seen, n_rounds = pilots[n_large == 0].validation_loss, len(final.train_loss)
    places = range(0, n_rounds * len(seen), len(seen)) if seen else ()
    return final._replace(validation_loss=[seen[place // n_rounds] for place in places])
