"""A table in partitions, whose schema and classes are learned without gathering its rows.

Each partition is summarised where it is. The client merges the summaries into a `Reader`, which
then encodes every partition in the same way.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import dask
import numpy as np

from forestrs import _native
from forestrs._core.estimator import Estimator
from forestrs._core.fitted import FitResults, Fitted
from forestrs._core.tasks import Classifier
from forestrs._input.columns import Column, Labels, Numbers, as_labels, as_numbers
from forestrs._input.frames import Frame, count_rows_of, prefix_errors, read_frame
from forestrs._input.groups import read_groups
from forestrs._input.pairing import refuse_reordered_index, refuse_target_in_features
from forestrs._input.schema import Schema, listed_columns
from forestrs._input.targets import (
    apply_class_weights,
    balancing_factors,
    read_class_columns,
    read_classes,
    read_numbers,
)
from forestrs._input.training import Classes, TrainingData
from forestrs.dask._cluster import collect, send, workers_of

# A task's memory is estimated as this many float64 copies of its features, plus this many bytes for
# each row.
_COPIES = 3
_BYTES_PER_ROW = 400
# The fraction of a worker's memory limit that one task may plan to use.
_USABLE_MEMORY = 0.5
# Stands in for the limit of a worker that has none.
_UNLIMITED_MEMORY = 2**62

Part = tuple[Any, Any, Any, Any]
"""One partition's X, y, weights and groups. The last two may be None."""


class _Summary(NamedTuple):
    """What the client needs from one partition to learn the schema and the classes."""

    n_rows: int
    n_counted: int
    """The number of rows of positive weight."""
    names: list[Any] | None
    columns: list[Column]
    """A stand-in for each column, from `_summarise_column`."""
    classes: list[tuple[Any, Any]]
    """For each target, the labels and their total weights."""


@dataclass(frozen=True)
class Reader:
    """Encodes a partition exactly as a fit on the whole table would encode those rows."""

    estimator: Estimator
    schema: Schema
    labels: Classes
    class_weights: list[dict[Any, float]] | None

    def __call__(self, part: Part | TrainingData) -> TrainingData:
        if isinstance(part, TrainingData):
            return part
        X, y, weights, groups = part
        estimator = self.estimator
        blocks = self.schema.encode(read_frame(X), type(estimator).__name__)
        n_rows = blocks[0].shape[0]
        weights = _read_weights(weights, n_rows)
        groups = read_groups(groups, n_rows, is_partition=True)
        if not self.labels:
            values = estimator._read_target(y, None, n_rows)[0]
            return TrainingData(self.schema, blocks, values, [], weights, (None, None), groups)
        local_labels, codes = read_class_columns(y, n_rows)
        columns = np.atleast_2d(codes.T)
        for labels, local, column in zip(self.labels, local_labels, columns, strict=True):
            column[:] = np.searchsorted(labels, local)[column]
        weights = apply_class_weights(self.class_weights, self.labels, codes, weights)
        return TrainingData(self.schema, blocks, codes, self.labels, weights, (None, None), groups)


@dataclass(frozen=True)
class Partitioned:
    client: Any
    parts: list[Any]
    """The non-empty partitions. They are delayed, so each pass reads them again and no worker has
    to keep them."""
    sizes: list[int]
    """Each partition's number of rows of positive weight, before class weights are applied."""
    reader: Reader

    @classmethod
    def of_tables(
        cls, client: Any, estimator: Estimator, X: Any, y: Any, weights: Any, groups: Any
    ) -> Self:
        training = replace(estimator._read(X, y, weights, groups), given=(None, None))
        reader = Reader(estimator, training.schema, training.labels, None)
        return cls(client, [send(client, training)], [training.n_rows], reader)

    @classmethod
    def of_collections(
        cls, client: Any, estimator: Estimator, X: Any, y: Any, weights: Any, groups: Any
    ) -> Self:
        parts = _align(X, {"y": y, "sample_weight": weights, "groups": groups})
        tasks = [
            dask.delayed(_summarise)(estimator, part, position)
            for position, part in enumerate(parts)
        ]
        summaries = collect(client, client.compute(tasks))
        kept = [(part, each) for part, each in zip(parts, summaries, strict=True) if each]
        if not sum(summary.n_counted for _, summary in kept):
            raise ValueError("X has no rows, or every weight is zero")
        reader = _make_reader(estimator, [summary for _, summary in kept])
        return cls(client, [part for part, _ in kept], [s.n_counted for _, s in kept], reader)

    def map(self, call: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Delayed results of `call(rows, index, *arguments)`."""
        shared = dask.delayed((self.reader, arguments), traverse=False, pure=False)
        return [
            dask.delayed(_apply)(call, shared, part, position)
            for position, part in enumerate(self.parts)
        ]

    def sample(self, fraction: float, seed: int) -> Any:
        """A delayed `TrainingData` that holds this fraction of each partition's rows."""
        return dask.delayed(join)(self.map(draw_rows, fraction, seed))

    def whole(self) -> Any:
        return self.sample(1.0, 0)

    def max_rows_per_task(self) -> int:
        """How many rows one task can hold on the worker with the least memory."""
        workers = workers_of(self.client).values()
        limit = min(worker["memory_limit"] or _UNLIMITED_MEMORY for worker in workers)
        per_row = _COPIES * 8 * len(self.reader.schema.fields) + _BYTES_PER_ROW
        return max(1, int(_USABLE_MEMORY * limit / per_row))

    def fitted(self, model: _native.Model, params: dict[str, Any], results: FitResults) -> Fitted:
        labels = self.reader.labels
        n_targets = len(labels) or model.n_outputs
        return Fitted(model, self.reader.schema, labels, n_targets, params, results)


def _apply(
    call: Callable[..., Any], shared: tuple[Reader, tuple[Any, ...]], part: Any, index: int
) -> Any:
    reader, arguments = shared
    return call(reader(part), index, *arguments)


def draw_rows(rows: TrainingData, index: int, fraction: float, seed: int) -> TrainingData:
    """A random fraction of the rows of positive weight. `seed` and `index` determine the draw."""
    if fraction >= 1:
        return rows
    counted = rows.counted_rows()
    rng = np.random.default_rng([seed, index])
    count = int(fraction * len(counted) + rng.random())
    return rows.take(np.sort(rng.choice(counted, count, replace=False)))


def join(parts: list[TrainingData]) -> TrainingData:
    """Concatenate the rows of several partitions."""
    if len(parts) == 1:
        return parts[0]
    blocks = [part.blocks for part in parts]
    if not isinstance(blocks[0][0], np.ndarray):
        from scipy import sparse

        joined = [sparse.vstack([each[0] for each in blocks], "csr")]
    elif all(len(each) == 1 for each in blocks):
        joined = [np.concatenate([each[0] for each in blocks])]
    else:
        columns = ([column for block in each for column in block.T] for each in blocks)
        joined = [np.concatenate(pieces)[:, None] for pieces in zip(*columns, strict=True)]
    y, weights, groups = (
        concatenated([getattr(part, name) for part in parts]) for name in ("y", "weights", "groups")
    )
    return replace(parts[0], blocks=joined, y=y, weights=weights, groups=groups)


def concatenated(arrays: list[Any]) -> Any:
    """Concatenate the partitions' arrays, or return None if those are None."""
    return None if arrays[0] is None else np.concatenate(arrays)


def _align(X: Any, others: dict[str, Any]) -> list[Any]:
    """A delayed `Part` for each partition. A string in `others` names a column to take out of X."""
    if hasattr(X, "map_partitions"):
        names = [each for each in others.values() if isinstance(each, str)]
        others = {key: X[each] if isinstance(each, str) else each for key, each in others.items()}
        X = X.drop(columns=names)
    elif X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows by features, but has shape {X.shape}")
    pieces = [_delayed_partitions(X, X)]
    for name, data in others.items():
        is_absent = data is None and name != "y"
        pieces.append([None] * len(pieces[0]) if is_absent else _delayed_partitions(data, X))
        if len(pieces[-1]) != len(pieces[0]):
            raise ValueError(f"{name} has {len(pieces[-1])} partitions, and X has {len(pieces[0])}")
    return list(zip(*pieces, strict=True))


def _delayed_partitions(data: Any, X: Any) -> list[Any]:
    if not dask.is_dask_collection(data):
        raise TypeError(
            f"with a Dask X, y, weights and groups must be Dask's too, not a {type(data).__name__}"
        )
    if hasattr(data, "map_partitions"):
        # Dask's optimiser merges partitions by the size of their columns, so it would partition X
        # and y differently.
        return list(data.to_delayed(optimize_graph=False))
    if data.ndim > 1:
        data = data.rechunk({1: -1})
    if hasattr(X, "chunks") and data.shape[0] == X.shape[0]:
        data = data.rechunk({0: X.chunks[0]})
    return list(data.to_delayed().ravel())


def _read_weights(weights: Any, n_rows: int) -> Any:
    """Read a partition's weights. Unlike those of a whole table, they may all be zero."""
    if weights is None:
        return None
    weights = read_numbers(weights, n_rows, "sample_weight")
    if (weights < 0).any():
        raise ValueError(f"sample_weight: row {np.argmax(weights < 0)} is negative")
    return weights


def _summarise(estimator: Estimator, part: Part, index: int) -> _Summary | None:
    X, y, weights, groups = part
    with prefix_errors(f"partition {index}"):
        if not count_rows_of(X) and not count_rows_of(y):
            return None
        refuse_reordered_index(X, y=y, sample_weight=weights, groups=groups)
        estimator._check_target(y)
        frame = read_frame(X)
        refuse_target_in_features(frame, y)
        listed = listed_columns(estimator.categorical_features, frame)
        weights = _read_weights(weights, frame.n_rows)
        columns = [
            Numbers(np.zeros(1))
            if frame.matrix is not None and position not in listed
            else _summarise_column(frame.column(position), position in listed)
            for position in range(frame.n_columns)
        ]
        classes = []
        if isinstance(estimator, Classifier):
            labels, codes = read_class_columns(y, frame.n_rows)
            pairs = zip(labels, np.atleast_2d(codes.T), strict=True)
            classes = [(each, np.bincount(column, weights, len(each))) for each, column in pairs]
        else:
            estimator._read_target(y, None, frame.n_rows)
    n_counted = frame.n_rows if weights is None else int(np.count_nonzero(weights))
    return _Summary(frame.n_rows, n_counted, frame.names, columns, classes)


def _summarise_column(column: Column, is_listed: bool) -> Column:
    """A short column from which the same `Field` would be learned. It holds a single number, or
    each distinct label once and a missing value if there is any."""
    is_declared = isinstance(column, Labels) and column.declared
    if not (is_listed or is_declared) and (numbers := as_numbers(column)) is not None:
        return Numbers(
            np.array([np.nan if numbers.is_all_missing() else 0.0]),
            numbers.quantity,
            numbers.is_zoned,
        )
    labels = as_labels(column)
    used = labels.used()
    if labels.is_ordered:
        return labels._replace(codes=np.unique(labels.codes))
    has_missing = not np.isin(labels.codes, used).all()
    codes = np.arange(-1 if has_missing else 0, len(used))
    return Labels(codes, [labels.values[index] for index in used], is_declared)


def _merge(columns: Iterable[Column]) -> Column:
    """Merge the partitions' summaries of a column into a summary of the whole column."""
    columns = list(columns)
    label_columns = [column for column in columns if isinstance(column, Labels)]
    number_columns = [c for c in columns if isinstance(c, Numbers) and not c.is_all_missing()]
    number_types = {(column.quantity, column.is_zoned) for column in number_columns}
    if len(number_types) + bool(label_columns) > 1:
        raise TypeError("its partitions hold different kinds of values; give them one dtype")
    if not label_columns:
        return (number_columns or columns)[0]
    missing = [Labels(np.array([-1]), [])] * (len(label_columns) < len(columns))
    return Labels.joined(label_columns + missing)


def _make_reader(estimator: Estimator, summaries: list[_Summary]) -> Reader:
    first = summaries[0]
    if any((s.names, len(s.columns)) != (first.names, len(first.columns)) for s in summaries):
        raise ValueError("the partitions of X have different columns")

    def column(index: int) -> Column:
        return _merge(summary.columns[index] for summary in summaries)

    frame = Frame(sum(s.n_rows for s in summaries), len(first.columns), first.names, column)
    schema = Schema.learn(frame, estimator.categorical_features, estimator.on_unknown)[0]
    labels, totals = [], []
    for target in zip(*(summary.classes for summary in summaries), strict=True):
        found, weights = (np.concatenate(each) for each in zip(*target, strict=True))
        classes, codes = read_classes(found, len(found), "y")
        labels.append(classes)
        totals.append(np.bincount(codes, weights))
    return Reader(estimator, schema, labels, _class_weights(estimator, labels, totals))


def _class_weights(estimator: Any, labels: Classes, totals: list[Any]) -> Any:
    """`class_weight` with "balanced" resolved to dicts, which needs the whole table's totals."""
    rule = getattr(estimator, "class_weight", None)
    if not isinstance(rule, str):
        return rule
    if rule == "balanced_subsample" and estimator.bootstrap:
        return None
    pairs = zip(labels, totals, strict=True)
    return [
        dict(zip(each.tolist(), balancing_factors(sums).tolist(), strict=True))
        for each, sums in pairs
    ]
