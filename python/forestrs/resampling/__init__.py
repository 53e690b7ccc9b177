"""Splitting rows for testing and for cross-validation."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.params import FLAG, SEQUENCE, check, integer, number
from forestrs._core.shared_params import SEED, draw_seed
from forestrs._input.columns import Numbers
from forestrs._input.frames import as_table, count_rows_of, prefix_errors, read_vector, take_rows
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.targets import Floats, read_classes
from forestrs.resampling._grouped import grouped_folds

# A column of whole numbers is treated as class labels if it has at most this many distinct values.
_MAX_NUMBERED_LABELS = 20
_MAX_REPEATS = 10_000


@dataclass(eq=False)
class KFold:
    """Cross-validation folds, usable wherever scikit-learn takes a splitter.

    With `stratify=True`, each fold gets its share of every class, or of every quantile of a numeric
    target. `stratify` may also be an array to stratify by instead. If `groups` is given, each group
    stays in one fold and nothing is stratified. An instance gives the same folds every time.
    """

    n_splits: int = 10
    _: KW_ONLY
    n_repeats: int = 1
    shuffle: bool = True
    stratify: Any = True
    random_state: Any = 0

    def __post_init__(self) -> None:
        check("n_splits", self.n_splits, integer(2))
        check("n_repeats", self.n_repeats, integer(1, _MAX_REPEATS))
        check("shuffle", self.shuffle, FLAG)
        check("stratify", self.stratify, FLAG | SEQUENCE)
        check("random_state", self.random_state, SEED)
        if self.n_repeats > 1 and not self.shuffle:
            raise ValueError("n_repeats over 1 needs shuffle=True, or the repeats would be alike")
        self.random_state = draw_seed(self.random_state)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds, over all repeats."""
        return self.n_splits * self.n_repeats

    def get_metadata_routing(self) -> Any:
        """Asks scikit-learn's searches for `groups`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        routing.split.add_request(param="groups", alias=True)
        return routing

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """The (train, test) rows of each fold."""
        refuse_reordered_index(X, y=y, groups=groups, stratify=self.stratify)
        n_rows = count_rows_of(X)
        if n_rows < self.n_splits:
            raise ValueError(f"{self.n_splits} folds need as many rows, and X has {n_rows}")
        seed = self.random_state if self.shuffle else None
        stratifier = _native.Stratifier(seed)
        rng = None if seed is None else np.random.RandomState(seed % 2**32)
        strata = _strata(self.stratify, y, n_rows)[0] if groups is None else None
        for _ in range(self.n_repeats):
            if strata is None:
                folds = grouped_folds(
                    _sortable_values(groups, n_rows, "groups")[0], self.n_splits, rng
                )
            else:
                folds = stratifier.folds(_floats(strata), self.n_splits)
                if not self.shuffle and (strata == strata[0]).all():
                    # With no shuffling and one stratum, the folds are consecutive blocks.
                    folds.sort()
            for fold in range(self.n_splits):
                yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def train_test_split(
    X: Any,
    y: Any,
    *more: Any,
    test_size: float = 0.25,
    stratify: Any = True,
    random_state: Any = None,
) -> list[Any]:
    """Return `X_train, X_test, y_train, y_test`, followed by the same two parts of each of `more`.

    `test_size` is a fraction or a number of rows. With `stratify=True`, both parts get their share
    of every class, or of every quantile of a numeric `y`. `stratify` may also be an array to
    stratify by instead.
    """
    check("test_size", test_size, number(0, 1, ends="()") | integer(1))
    check("random_state", random_state, SEED)
    X, y, *others = parts = [as_table(part) for part in (X, y, *more)]
    named = {f"more[{index}]": part for index, part in enumerate(others)}
    refuse_reordered_index(X, y=y, stratify=stratify, **named)
    n_rows = count_rows_of(X)
    if len(lengths := {count_rows_of(part) for part in parts}) > 1:
        raise ValueError(f"all arguments need the same number of rows, but have {sorted(lengths)}")
    # The fraction is nudged down, or 0.07 of 100 rows would round up to 8.
    count = math.ceil(math.nextafter(test_size, 0) * n_rows) if test_size < 1 else int(test_size)
    if count >= n_rows:
        raise ValueError(f"test_size={test_size} leaves none of the {n_rows} rows to train on")
    stratifier = _native.Stratifier(draw_seed(random_state))
    is_test = np.zeros(n_rows, bool)
    values, are_labels = _strata(stratify, y, n_rows)
    is_test[stratifier.sample(_floats(values), count, are_labels)] = True
    sides = [
        rows[stratifier.permutation(len(rows))] for rows in map(np.flatnonzero, (~is_test, is_test))
    ]
    return [take_rows(part, rows) for part in parts for rows in sides]


def _floats(values: NDArray[Any]) -> Floats:
    return np.require(values, np.float64, ["C", "A"])


def _strata(stratify: Any, y: Any, n_rows: int) -> tuple[NDArray[Any], bool]:
    """The values to stratify by, and whether they are class labels. All zeros means no strata."""
    if not (stratify is None or FLAG.holds(stratify)):
        return _sortable_values(stratify, n_rows, "stratify")
    # Several targets cannot be put in a single order, so they are not stratified.
    has_target = y is not None and math.prod(getattr(y, "shape", ())[1:]) == 1
    return (
        _sortable_values(y, n_rows, "y") if stratify and has_target else (np.zeros(n_rows), False)
    )


def _sortable_values(data: Any, n_rows: int, name: str) -> tuple[NDArray[Any], bool]:
    """A number for each row that sorts as its value does, and whether the values are class
    labels."""
    with prefix_errors(name):
        column = read_vector(data)
        if len(column[0]) != n_rows:
            raise ValueError(f"it has {len(column[0])} rows, and X has {n_rows}")
    if not isinstance(column, Numbers) or column.integers is not None:
        return read_classes(data, n_rows, name)[1], True
    distinct = np.unique(column.values).astype(np.float64)
    are_few = len(distinct) <= _MAX_NUMBERED_LABELS
    return column.values, are_few and bool((distinct == np.floor(distinct)).all())
