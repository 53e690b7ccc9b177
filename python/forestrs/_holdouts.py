"""The rows that a fit holds out to choose its settings, without leaking them into training."""

from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._columns import as_labels
from ._fitted import Training
from ._folds import Rows, stratified_folds, stratified_share
from ._frames import naming, read_vector
from ._progress import progress
from ._targets import check_length

# Partitions cannot number their groups alike, so they hash them. Two groups that share a number
# are merely held out together.
_HASHED_GROUPS = 2**16

HoldOut = tuple[Rows, Rows]
"""The rows that a model is not trained on, and those of them that it is scored on."""


def read_groups(data: Any, n_rows: int, is_partition: bool = False) -> NDArray[np.uint32] | None:
    """A number for each row's group."""
    if data is None:
        return None
    with naming("groups"):
        labels = as_labels(read_vector(data))
        check_length(labels.codes, n_rows)
        numbers = [-1] * len(labels.values)
        for index in labels.used():
            numbers[index] = _hashed(labels.values[index]) if is_partition else index
        groups = labels.recode(numbers)
        if (groups < 0).any():
            raise ValueError(f"row {groups.argmin()} is missing; every row needs a group")
    return groups.astype(np.uint32)


def _hashed(value: Any) -> int:
    # Python hashes equal numbers alike in every process, whatever their type, but not text.
    text = str(hash(value) if isinstance(value, int | float) else value)
    return crc32(text.encode(errors="replace")) % _HASHED_GROUPS


def find_groups(training: Training, seed: int, n_jobs: int | None) -> _native.Groups | None:
    """The user's groups, or those that the data shows. None if rows may be held out at random."""
    given = None
    if training.groups is not None:
        n_groups = _HASHED_GROUPS if training.share else int(training.groups.max()) + 1
        given = training.groups, n_groups
    times = [at for at, field in enumerate(training.schema.fields) if field.kind == "datetime"]
    with progress(False, "", 0, "") as watch:
        return _native.find_groups(training.native(), given, times, seed, n_jobs, watch)


def random_folds(training: Training, n_rows: int, n_folds: int, seed: int) -> list[HoldOut]:
    """Stratified folds of `n_rows` each. No two share a row, while the rows last."""
    rows, rng = training.counted_rows(), np.random.RandomState(seed % 2**32)
    folds, rest = [], rows
    for _ in range(n_folds):
        rest = rest if len(rest) > n_rows else rows
        taken = stratified_share(training.y[rest], n_rows, rng, bool(training.labels))
        folds.append((rest[taken], rest[taken]))
        rest = np.delete(rest, taken)
    return folds


def cross_validation_folds(
    training: Training, n_folds: int, seed: int, n_jobs: int | None
) -> list[tuple[Rows, Rows]]:
    """The (train, test) rows of each fold."""
    rows = training.counted_rows()
    if groups := find_groups(training, seed, n_jobs):
        return [
            (np.setdiff1d(rows, excluded), scored) for excluded, scored in groups.dealt(n_folds)
        ]
    n_folds, rng = min(n_folds, len(rows)), np.random.RandomState(seed % 2**32)
    fold_of = stratified_folds(training.y.reshape(len(training.y), -1)[rows, 0], n_folds, rng)
    folds = range(n_folds if len(rows) > 1 else 0)
    return [(rows[fold_of != fold], rows[fold_of == fold]) for fold in folds]
