"""A table in partitions, which agree on columns, levels and classes without being gathered."""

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
from forestrs._input.frames import Frame, count_rows_of, naming, read_frame
from forestrs._input.groups import read_groups
from forestrs._input.pairing import refuse_other_order, refuse_target_in_features
from forestrs._input.schema import Schema, listed_columns
from forestrs._input.targets import (
    balancing_factors,
    read_class_columns,
    read_classes,
    read_numbers,
    weigh_classes,
)
from forestrs._input.training import Classes, TrainingData
from forestrs.dask._cluster import collect, send, workers_of

# A task needs about this many times its rows' size, and so many more bytes for each.
_COPIES, _BYTES_A_ROW = 3, 400
_USABLE_MEMORY = 0.5

Part = tuple[Any, Any, Any, Any]
"""One partition's X, y, weights and groups. The last two may be None."""


class _Summary(NamedTuple):
    """What one partition has to say."""

    n_rows: int
    n_counted: int
    names: list[Any] | None
    columns: list[Column]
    """Each has its distinct labels or one number, and one missing value if it has any."""
    classes: list[tuple[Any, Any]]
    """For each target, the labels and their total weights."""


@dataclass(frozen=True)
class Reader:
    """Makes of a partition what a fit on the whole table would."""

    estimator: Estimator
    schema: Schema
    labels: Classes
    class_weights: list[dict[Any, float]] | None

    def __call__(self, part: Part | TrainingData) -> TrainingData:
        if isinstance(part, TrainingData):
            return part
        (X, y, weights, groups), estimator = part, self.estimator
        blocks = self.schema.encode(read_frame(X), type(estimator).__name__)
        weights = _read_weights(weights, n_rows := blocks[0].shape[0])
        groups = read_groups(groups, n_rows, is_partition=True)
        if not self.labels:
            values = estimator._read_target(y, None, n_rows)[0]
            return TrainingData(self.schema, blocks, values, [], weights, (None, None), groups)
        own, codes = read_class_columns(y, n_rows)
        for labels, known, column in zip(self.labels, own, np.atleast_2d(codes.T), strict=True):
            column[:] = np.searchsorted(labels, known)[column]
        weights = weigh_classes(self.class_weights, self.labels, codes, weights)
        return TrainingData(self.schema, blocks, codes, self.labels, weights, (None, None), groups)


@dataclass(frozen=True)
class Partitioned:
    client: Any
    parts: list[Any]
    """Delayed, so that each pass reads them anew and no worker need hold them. None is empty."""
    sizes: list[int]
    """Each one's rows of positive weight, before any class weights."""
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
        tasks = [dask.delayed(_summarise)(estimator, part, at) for at, part in enumerate(parts)]
        summaries = collect(client, client.compute(tasks))
        kept = [(part, each) for part, each in zip(parts, summaries, strict=True) if each]
        if not sum(summary.n_counted for _, summary in kept):
            raise ValueError("X has no rows, or every weight is zero")
        reader = _agree(estimator, [summary for _, summary in kept])
        return cls(client, [part for part, _ in kept], [s.n_counted for _, s in kept], reader)

    def map(self, call: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Delayed results of `call(rows, index, *arguments)`."""
        shared = dask.delayed((self.reader, arguments), traverse=False, pure=False)
        return [dask.delayed(_apply)(call, shared, part, at) for at, part in enumerate(self.parts)]

    def sample(self, share: float, seed: int) -> Any:
        """Delayed rows, with that share of each partition."""
        return dask.delayed(join)(self.map(draw, share, seed))

    def whole(self) -> Any:
        return self.sample(1.0, 0)

    def most_rows(self) -> int:
        """How many rows one task can work on."""
        limit = min(each["memory_limit"] or 2**62 for each in workers_of(self.client).values())
        per_row = _COPIES * 8 * len(self.reader.schema.fields) + _BYTES_A_ROW
        return max(1, int(_USABLE_MEMORY * limit / per_row))

    def fitted(self, model: _native.Model, params: dict[str, Any], results: FitResults) -> Fitted:
        labels = self.reader.labels
        n_targets = len(labels) or model.n_outputs
        return Fitted(model, self.reader.schema, labels, n_targets, params, results)


def _apply(
    call: Callable[..., Any], shared: tuple[Reader, tuple[Any, ...]], part: Any, index: int
) -> Any:
    return call(shared[0](part), index, *shared[1])


def draw(rows: TrainingData, index: int, share: float, seed: int) -> TrainingData:
    if share >= 1:
        return rows
    counted, rng = rows.counted_rows(), np.random.default_rng([seed, index])
    count = int(share * len(counted) + rng.random())
    return rows.take(np.sort(rng.choice(counted, count, replace=False)))


def join(parts: list[TrainingData]) -> TrainingData:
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
    """None if they all are."""
    return None if arrays[0] is None else np.concatenate(arrays)


def _align(X: Any, others: dict[str, Any]) -> list[Any]:
    if hasattr(X, "map_partitions"):
        names = [each for each in others.values() if isinstance(each, str)]
        others = {key: X[each] if isinstance(each, str) else each for key, each in others.items()}
        X = X.drop(columns=names)
    elif X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows by features, but has shape {X.shape}")
    pieces = [_pieces(X, X)]
    for name, data in others.items():
        is_absent = data is None and name != "y"
        pieces.append([None] * len(pieces[0]) if is_absent else _pieces(data, X))
        if len(pieces[-1]) != len(pieces[0]):
            raise ValueError(f"{name} has {len(pieces[-1])} partitions, and X has {len(pieces[0])}")
    return list(zip(*pieces, strict=True))


def _pieces(data: Any, X: Any) -> list[Any]:
    if not dask.is_dask_collection(data):
        raise TypeError(
            f"with a Dask X, y, weights and groups must be Dask's too, not a {type(data).__name__}"
        )
    if hasattr(data, "map_partitions"):
        # Optimising merges partitions by their columns' sizes, and so differently for X and y.
        return list(data.to_delayed(optimize_graph=False))
    if data.ndim > 1:
        data = data.rechunk({1: -1})
    if hasattr(X, "chunks") and data.shape[0] == X.shape[0]:
        data = data.rechunk({0: X.chunks[0]})
    return list(data.to_delayed().ravel())


def _read_weights(weights: Any, n_rows: int) -> Any:
    """Unlike a whole table's, a partition's may all be zero."""
    if (
        weights is not None
        and ((weights := read_numbers(weights, n_rows, "sample_weight")) < 0).any()
    ):
        raise ValueError(f"sample_weight: row {np.argmax(weights < 0)} is negative")
    return weights


def _summarise(estimator: Estimator, part: Part, index: int) -> _Summary | None:
    X, y, weights, groups = part
    with naming(f"partition {index}"):
        if not count_rows_of(X) and not count_rows_of(y):
            return None
        refuse_other_order(X, y=y, sample_weight=weights, groups=groups)
        estimator._check_target(y)
        frame, categorical = read_frame(X), estimator.categorical_features
        refuse_target_in_features(frame, y)
        listed, weights = listed_columns(categorical, frame), _read_weights(weights, frame.n_rows)
        columns = [
            Numbers(np.zeros(1))
            if frame.matrix is not None and at not in listed
            else _distinct(frame.column(at), at in listed)
            for at in range(frame.n_columns)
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


def _distinct(column: Column, is_listed: bool) -> Column:
    is_declared = isinstance(column, Labels) and column.declared
    if not (is_listed or is_declared) and (numbers := as_numbers(column)) is not None:
        return Numbers(
            np.array([np.nan if numbers.is_empty() else 0.0]), numbers.quantity, numbers.is_zoned
        )
    labels = as_labels(column)
    used = labels.used()
    if labels.is_ordered:
        return labels._replace(codes=np.unique(labels.codes))
    codes = np.arange(-int(not np.isin(labels.codes, used).all()), len(used))
    return Labels(codes, [labels.values[index] for index in used], is_declared)


def _merge(columns: Iterable[Column]) -> Column:
    """A column like the whole table's, as far as learning a schema goes."""
    columns = list(columns)
    labelled = [column for column in columns if isinstance(column, Labels)]
    filled = [c for c in columns if isinstance(c, Numbers) and not c.is_empty()]
    if len({(column.quantity, column.is_zoned) for column in filled}) + bool(labelled) > 1:
        raise TypeError("its partitions hold different kinds of values; give them one dtype")
    if not labelled:
        return (filled or columns)[0]
    missing = [Labels(np.array([-1]), [])] * (len(labelled) < len(columns))
    return Labels.joined(labelled + missing)


def _agree(estimator: Estimator, summaries: list[_Summary]) -> Reader:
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
    """As dicts, since no partition could balance the whole table's classes."""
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
