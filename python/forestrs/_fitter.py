"""Running boosters and their pilots on one fit's rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from . import _native
from ._boosting_params import BoostedShape
from ._fitted import Training
from ._holdouts import find_groups, random_folds
from ._params import is_integer
from ._progress import progress
from ._recipes import Outcome, Settings
from ._targets import Floats

Rows = tuple[Training, Floats | None]
"""Rows to learn from or validate on, with their offsets."""

# Only one row of each group of twins is scored, so they need more and larger folds.
_FOLDS_OF_TWINS = 4
_SHARE_OF_TWINS = 0.25
# Rows in order may only be sorted by a feature, and then no model can predict the last of them. So
# those cannot stop a booster before its learning rate × rounds reaches this.
_LEAST_SHRUNKEN_ROUNDS = 3


@dataclass
class Fitter:
    """A booster's `n_estimators` are here the rounds that it adds to `start`."""

    booster: BoostedShape
    train: Rows
    validation: Rows | None
    start: _native.Model | None
    n_rows: int
    """In the whole table, of which `train` may be a share."""
    seed: int

    @property
    def n_kept(self) -> int:
        return 0 if self.start is None else self.start.n_rounds

    def settle(self, settings: Settings) -> Settings:
        return self.booster._settle(settings, self.n_rows, len(self.train[0].schema.fields))

    def fit(self, members: list[Settings], holds_out: bool = False) -> Outcome:
        first, n_features = members[0], len(self.train[0].schema.fields)
        tries = first["splitter"], first["max_features"], self.booster.subsample
        if tries == ("best", n_features, 1) and members.count(first) == len(members):
            # Without chance, they would all be the same.
            members = [first]
        watched: Any = self.validation and (self.validation[0].native(), self.validation[1])
        if holds_out:
            (watched,) = self._hold_out(first["validation_fraction"], 1)
            members = self._with_min_rounds(members)
        outcome = Outcome._make([*self._run(_native.fit_booster, watched, members, 1), members])
        if holds_out and self._grouping in ("runs", "twins"):
            # The last rows are the most like those to come, and twins are too many to leave out.
            again = members[0] | {"n_estimators": outcome.n_rounds[0]}
            if again["n_estimators"]:
                model, train_loss, _, n_rounds = self._run(_native.fit_booster, None, [again], 1)
                validation_loss = outcome.validation_loss[: len(train_loss)]
                return Outcome(model, train_loss, validation_loss, n_rounds, members)
        return outcome

    def pilot(self, kinds: list[Settings], n_folds: int, n_places: int) -> Any:
        if self._grouping == "twins":
            n_folds = _FOLDS_OF_TWINS
        folds = self._hold_out(kinds[0]["validation_fraction"], n_folds)
        kinds = self._with_min_rounds(kinds)
        return self._run(_native.pilot_boosters, (folds, n_places), kinds, n_folds)

    def _run(
        self, call: Callable[..., Any], watched: Any, boosters: list[Settings], times: int
    ) -> Any:
        booster, (training, offset) = self.booster, self.train
        options = [
            booster._options(each, training.schema)
            | {"n_rounds": self.n_kept + each["n_estimators"], "seed": (self.seed + place) % 2**64}
            for place, each in enumerate(boosters)
        ]
        total = times * sum(each["n_estimators"] for each in boosters)
        with progress(booster.verbose, type(booster).__name__, total, "round") as watch:
            return call(
                (training.native(), offset), watched, options, self.start, booster.n_jobs, watch
            )

    @cached_property
    def _groups(self) -> _native.Groups | None:
        return find_groups(self.train[0], self.seed, self.booster.n_jobs)

    @property
    def _grouping(self) -> str | None:
        return self._groups.grouping if self._groups else None

    @property
    def holds_out_last_rows(self) -> bool:
        return self._grouping == "runs"

    def _with_min_rounds(self, boosters: list[Settings]) -> list[Settings]:
        if not self.holds_out_last_rows or self.n_kept:
            return boosters
        least = (math.ceil(_LEAST_SHRUNKEN_ROUNDS / each["learning_rate"]) for each in boosters)
        pairs = zip(boosters, least, strict=True)
        return [each | {"min_rounds": min(rounds, each["n_estimators"])} for each, rounds in pairs]

    def _hold_out(self, share: float, n_folds: int) -> list[Any]:
        """Each fold's rows."""
        training = self.train[0]

        def count(n_rows: int) -> int:
            return int(share) if is_integer(share) else max(1, round(share * n_rows))

        if count(training.n_rows) >= training.n_rows:
            raise ValueError(
                f"validation_fraction={share} cannot divide {training.n_rows} rows to stop early"
            )
        if self._groups:
            least = int(_SHARE_OF_TWINS * self.n_rows) if self._grouping == "twins" else 0
            return self._groups.folds(max(least, count(self.n_rows)), n_folds)
        return random_folds(training, count(training.n_rows), n_folds, self.seed)
