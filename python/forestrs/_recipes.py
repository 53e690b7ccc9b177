"""Boosting's automatic settings: which boosters to average, and their rate and rounds.

`docs/defaults.md` has the measurements behind these rules.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

Settings = dict[str, Any]
"""A booster's parameters, by the estimator's names."""

_LEAST_ROWS_TO_HOLD_OUT = 50
_ROWS_HELD_OUT = 20_000
# All rows bear more rounds than a pilot's part of them, and an average more than one booster.
# A pilot that still gained in its last rounds wanted more still.
_STRETCH = {False: 1.25, True: 1.75}
# A rising rate ends at 1.8 times its mean, and a rate over one overshoots.
_MOST_MEAN_RATE = 0.5
_WANTED_ROUNDS = 260
_MOST_ROUNDS = 4000
_MOST_DECAY_IN_ORDER = 0.15


class Size(NamedTuple):
    """What the rules know of a table."""

    n_rows: int
    n_scores: int
    """For each row: one, or the number of classes if that is over two."""
    unit: float
    """The hessian that counts as one row's."""
    has_wild_targets: bool
    """Whether a few lie far beyond all others, and would pull a mean along."""


class Outcome(NamedTuple):
    model: Any
    train_loss: list[float]
    validation_loss: list[float]
    n_rounds: list[int]
    members: list[Settings]


class Fitter(Protocol):
    @property
    def holds_out_last_rows(self) -> bool: ...

    def settle(self, settings: Settings) -> Settings:
        """Lets each value that the user gave overrule these."""

    def fit(self, members: list[Settings]) -> Outcome: ...

    def pilot(
        self, kinds: list[Settings], n_folds: int, n_places: int
    ) -> list[tuple[int, list[list[float]]]]:
        """Each kind's places in the average, and its held-out losses on each fold."""


def plain(size: Size) -> Settings:
    """For a given number of rounds, where nothing is random."""
    return {
        "learning_rate": 0.1,
        "max_leaf_nodes": 31,
        "min_samples_leaf": min(20, math.ceil(size.n_rows / 50)),
        "l2_regularization": 0.0,
        "depth_decay": 0.0,
        "max_features": None,
        "splitter": "best",
    }


def _kinds(size: Size) -> list[Settings]:
    """Each with its pilots' rate, and the most rounds that it is worth."""
    growth = min(3, max(1, math.sqrt(size.n_rows / 20_000)))
    # Each class has its own trees.
    brevity = min(1, (2 / size.n_scores) ** (1 / 3))

    def kind(leaves: int, decay: float, rate: float, leaf_rows: int = 2) -> Settings:
        return {
            "max_leaf_nodes": round(leaves * growth),
            "depth_decay": decay,
            "learning_rate": rate,
            "n_estimators": round(_WANTED_ROUNDS * brevity),
            "min_samples_leaf": min(leaf_rows, math.ceil(size.n_rows / _LEAST_ROWS_TO_HOLD_OUT)),
            "l2_regularization": size.unit,
            "max_features": None,
            "splitter": "random",
            "free_levels": 2,
        }

    greedy = kind(31, 0.1, 0.18, 5) | {"splitter": "best", "max_features": 0.4}
    kinds = [kind(63, 0.12, 0.3), greedy, kind(31, 0.25, 0.4), kind(4, 0.2, 0.5)]
    # Those would smear a wild target over its neighbours. This one gives it a leaf of its own.
    isolating = kind(31, 0.0, 0.18, 1) | {"splitter": "best", "l2_regularization": 0.0}
    return [*kinds, isolating] if size.has_wild_targets else kinds


def average(size: Size, given_rate: float | None, fitter: Fitter) -> Outcome:
    """Quick pilots choose the kinds and their rounds, for a fit on all rows."""
    if size.n_rows < _LEAST_ROWS_TO_HOLD_OUT:
        few = {"max_leaf_nodes": 4, "depth_decay": 0.0, "learning_rate": 0.05, "n_estimators": 60}
        few["l2_regularization"] = min(1, size.unit)
        return fitter.fit([fitter.settle(kind | few) for kind in _kinds(size)])
    kinds = _pilots(size, given_rate, fitter)
    n_cells = size.n_rows * max(1, size.n_scores / 2)
    trials = fitter.pilot(kinds, min(4, max(1, int(_ROWS_HELD_OUT / n_cells))), 4)
    # Chance errors matter less in a tall table, so its rate need not fall as far.
    slowing = 1 if given_rate else min(12, max(1.5, 700 / math.sqrt(n_cells)))
    members, curves = [], []
    for kind, (n_places, losses) in zip(kinds, trials, strict=True):
        # After a warm start, no round may help.
        found = (
            sum((len(each) - 1) * _STRETCH[_ends_late(kind, each)] for each in losses) / len(losses)
            or 0.1
        )
        n_rounds = max(
            1, round(found) if given_rate else min(kind["n_estimators"], round(found * slowing))
        )
        # The rounds that a booster needs are in inverse proportion to its rate.
        rate = given_rate or min(_MOST_MEAN_RATE, kind["learning_rate"] * found / n_rounds)
        member = {"n_estimators": n_rounds, "learning_rate": rate, "rate_rises": not given_rate}
        members += [kind | member | {"n_iter_no_change": None}] * n_places
        curves += losses * n_places
    final = fitter.fit(members)
    shares = np.linspace(0, 1, len(final.train_loss) + 1)[1:]
    # A rising rate covers less of the way at first.
    shares = shares if given_rate else shares * (0.2 + 0.8 * shares)
    stretched = [np.interp(shares, np.linspace(0, 1, len(each)), each) for each in curves]
    return final._replace(validation_loss=np.mean(stretched, 0).tolist())


def _pilots(size: Size, given_rate: float | None, fitter: Fitter) -> list[Settings]:
    stopping = {"n_iter_no_change": 12, "patience_share": 0.15}
    stopping["validation_fraction"] = min(0.2, _ROWS_HELD_OUT / size.n_rows)
    kinds = []
    for kind in _kinds(size):
        if given_rate:
            kind["n_estimators"] = min(_MOST_ROUNDS, math.ceil(80 / given_rate))
        # Each kind's rate suits only its own splitter.
        if (settled := fitter.settle(kind | stopping))["splitter"] == kind["splitter"]:
            kinds.append(settled)
    if fitter.holds_out_last_rows:
        # If those cannot be predicted, the kind that learns least would win.
        return [kind for kind in kinds if kind["depth_decay"] < _MOST_DECAY_IN_ORDER] or kinds
    return kinds


def _ends_late(kind: Settings, losses: list[float]) -> bool:
    return bool(len(losses) - 1 > kind["n_estimators"] - kind["n_iter_no_change"])
