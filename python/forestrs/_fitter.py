"""Running boosters and their pilots on one fit's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._boosting_params import BoostedShape
from ._fitted import Training
from ._folds import stratified_share
from ._params import is_integer
from ._progress import progress
from ._recipes import Outcome, Settings
from ._targets import Floats

Rows = tuple[Training, Floats | None]
"""Rows to learn from or validate on, with their offsets."""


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
        model, train_loss, validation_loss, n_rounds = self._run(
            _native.fit_booster, watched, members, 1
        )
        return Outcome(model, train_loss, validation_loss, n_rounds, members)

    def pilot(self, kinds: list[Settings], n_folds: int, n_places: int) -> Any:
        folds = self._hold_out(kinds[0]["validation_fraction"], n_folds)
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

    def _hold_out(self, share: float, n_folds: int) -> list[Any]:
        """Each fold's rows. No two share any, while the rows last."""
        training = self.train[0]
        rows, rng = training.counted_rows(), np.random.RandomState(self.seed % 2**32)
        count = int(share) if is_integer(share) else max(1, round(share * len(rows)))
        if count >= len(rows):
            raise ValueError(
                f"validation_fraction={share} cannot divide {len(rows)} rows to stop early"
            )
        folds, rest = [], rows
        for _ in range(n_folds):
            rest = rest if len(rest) > count else rows
            places = stratified_share(training.y[rest], count, rng, bool(training.labels))
            folds.append(rest[places])
            rest = np.delete(rest, places)
        return folds
