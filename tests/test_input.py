"""Input in any container or type gives the same result, or an error that names the cause."""

import datetime
import decimal

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from support import CLASSIFIERS, ESTIMATORS, memorising, mixed_frame, outputs, small, target_for

CONTAINERS = {
    "categories": lambda frame: frame.astype({"colour": "category", "town": "category"}),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "pandas on arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({pl.String: pl.Categorical}),
    "polars enum": lambda frame: pl.from_pandas(frame).cast(
        {"colour": pl.Enum(["x", "red", "green", "blue"])}
    ),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "arrow dictionaries": lambda frame: pa.concat_tables(
        pa.Table.from_pandas(
            part.astype({"colour": "category", "town": "category"}), preserve_index=False
        )
        for part in (frame[:150], frame[150:])
    ),
}


def tree(X, y=None, **params):
    return fr.DecisionTreeRegressor(**params).fit(X, np.arange(len(X)) if y is None else y)


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_model(name):
    X, y = mixed_frame()
    other = CONTAINERS[name](X)
    plain, converted = (small(fr.RandomForestRegressor).fit(data, y) for data in (X, other))
    for model, data in [(plain, other), (converted, X), (converted, other)]:
        assert_array_equal(model.predict(data), plain.predict(X))
    assert list(converted.feature_names_in_) == list(X)


def layouts(X, folder):
    """Yields the values of X in many dtypes, memory layouts and containers."""
    for dtype in ["f2", "f4", "g", ">f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", object]:
        yield X.astype(dtype)
    yield np.asfortranarray(X)
    yield X[::-1, ::-1].copy()[::-1, ::-1]
    yield np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3]
    yield np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    np.save(folder / "X.npy", X)
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield np.ma.masked_array(X)
    yield X.tolist()
    yield pd.DataFrame(X)


def test_every_dtype_and_layout_gives_the_same_model(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 100, (150, 40)).astype(float), rng.normal(size=150)
    expected = small(fr.RandomForestRegressor).fit(X, y).predict(X)
    for variant in layouts(X, tmp_path):
        assert_array_equal(
            small(fr.RandomForestRegressor).fit(variant, y).predict(variant), expected
        )
        assert_array_equal(np.array(variant, float), X)
    assert_array_equal(tree(X > 50).predict(X > 50), tree((X > 50) * 1.0).predict(X > 50))


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"x": pd.array([0, None, 1], "Int64")}),
        pd.DataFrame({"x": pd.array([False, None, True], "boolean")}),
        pd.DataFrame({"x": [decimal.Decimal(0), pd.NA, 1]}),
        pl.DataFrame({"x": [False, None, True]}),
        pl.DataFrame({"x": [decimal.Decimal(0), None, decimal.Decimal(1)]}),
        pa.table({"x": [False, None, True]}),
        pa.table({"x": pa.array([0, None, 1], pa.uint8())}),
        np.ma.masked_array([[0], [7], [1]], [[0], [1], [0]]),
        [[0], [None], [1]],
    ],
)
def test_nulls_are_missing(X):
    assert_array_equal(tree(X).predict([[np.nan], [0], [1], [7]]), [1, 0, 2, 2])


def test_an_instant_is_the_same_in_any_unit_and_zone():
    times = pd.Series(
        pd.to_datetime(
            ["2024-03-01 00:00:00.1", "2024-03-01 00:00:00.3", "1960-01-01 00:00:00.0", None]
        )
    )
    in_utc = times.dt.tz_localize("UTC")
    for fitted, new in [
        (times, times.dt.as_unit("ns")),
        (in_utc, in_utc.dt.tz_convert("Asia/Seoul")),
    ]:
        model, frame = tree(fitted.dt.as_unit("ms").to_frame("t")), new.to_frame("t")
        for convert in (
            pd.DataFrame,
            pl.from_pandas,
            pa.Table.from_pandas,
            lambda f: f.astype(object),
        ):
            assert_array_equal(model.predict(convert(frame)), range(4))
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    assert_array_equal(tree(pl.DataFrame({"t": days})).predict(pd.DataFrame({"t": days})), range(3))
    durations = np.array([[1], [2], ["NaT"]], "m8[h]")
    assert_array_equal(tree(durations).predict(durations.astype("m8[ns]")), range(3))


def test_levels_are_matched_by_value():
    model = tree(pd.DataFrame({"x": pd.Categorical(["a", "b", "c", None])}))
    assert model.predict(pd.DataFrame({"x": pd.Categorical(["c"])})) == [2]
    assert_array_equal(model.predict(pd.DataFrame({"x": ["new", "nan", "", None]})), 3)
    strict = tree(pd.DataFrame({"x": ["a", "b"]}), on_unknown="raise")
    assert strict.predict(pd.DataFrame({"x": pd.Categorical(["b"], ["b", "unused"])})) == [1]
    with pytest.raises(ValueError, match=r"column 'x'.*'new'"):
        strict.predict(pd.DataFrame({"x": ["new"]}))


def test_columns_are_matched_by_name():
    X, y = mixed_frame()
    model = tree(X, y)
    assert_array_equal(model.predict(X[X.columns[::-1]].assign(extra=[[]] * 400)), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks.*'town'"):
        model.predict(X.drop(columns="town"))
    with pytest.raises(ValueError, match="two columns named 'flag'"):
        model.predict(pd.concat([X, X["flag"]], axis=1))
    with pytest.raises(ValueError, match="levels of column 'colour'"):
        model.predict(np.zeros((1, 8)))


@pytest.mark.parametrize(
    ("column", "value"),
    [("normal", "high"), ("colour", 1.5), ("day", 3), ("count", pd.Timestamp(0))],
)
def test_a_column_may_not_change_type_unless_it_is_empty(column, value):
    X, y = mixed_frame()
    model, row = tree(X, y), X[:1]
    with pytest.raises(TypeError, match=f"column '{column}'"):
        model.predict(row.assign(**{column: value}))
    missing_values = [None, np.nan, pd.NaT, pd.array([None], "string")]
    assert (
        len({model.predict(row.assign(**{column: missing}))[0] for missing in missing_values}) == 1
    )


@pytest.mark.parametrize(
    "values",
    [
        ["12.5", "13,5", " ", "?", "7"],
        [*map(str, range(30)), "?"],
        [1.5, 2.5, "n/a"],
        ["$1,200", "$950"],
        *([form.format(n) for n in range(20)] for form in ("${}", "{}%", "{} km/h", "{} °C")),
    ],
)
def test_numbers_read_as_text_are_refused_unless_declared(values):
    X = pd.DataFrame({"price": values})
    with pytest.raises(ValueError, match=r"column 'price'.*numbers as text.*categorical_features"):
        tree(X)
    assert tree(X, categorical_features=["price"]).get_n_leaves() == len(values)
    assert tree(X.astype("category")).get_n_leaves() == len(values)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3+"],
        [f"{n:05}" for n in range(99)],
        ["1", "2", "more"],
        ["1.2.3", "1.2.4"],
        ["36 months", "60 months"],
        [f"{n}A" for n in range(40)],
    ],
)
def test_codes_are_categories(values):
    assert tree(pd.DataFrame({"x": values})).schema_["type"] == ["category"]


@pytest.mark.parametrize(
    "given", [["b"], [1], [False, True], np.array([False, True]), pd.Index(["b"])]
)
def test_ways_to_declare_a_category(given):
    model = tree(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), categorical_features=given)
    assert list(model.schema_["type"]) == ["number", "category"]
    assert (
        pd.DataFrame(model.schema_)["levels"][1]
        == pl.DataFrame(model.schema_)["levels"][1]
        == [3, 4]
    )


@pytest.mark.parametrize("cls", CLASSIFIERS)
@pytest.mark.parametrize(
    "y",
    [
        np.array([True, False, True]),
        np.array(["b", "a", "c"]),
        np.array([20, 10, 20], np.uint8),
        np.array([2.0, 1.0, -1.0]),
        np.array([7, 7, 7]),
        pd.Series(["b", "a", "b"], dtype=pd.CategoricalDtype(["unused", "b", "a"])),
        pd.Series([2**60 + 1, 2**60, 5], dtype="Int64"),
        pl.Series(["x", "y", "x"]),
    ],
)
def test_labels_keep_their_values_and_dtype(cls, y):
    model = memorising(cls).fit(np.eye(3), y)
    assert model.predict(np.eye(3)).tolist() == list(y)
    assert model.classes_.tolist() == sorted(set(y))
    assert model.predict_proba(np.eye(3)).shape == (3, len(set(y)))
    assert model.score(np.eye(3), y) == 1
    if isinstance(y, np.ndarray):
        assert model.predict(np.eye(3)).dtype == y.dtype


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1, np.nan]}, "y: row 2 is NaN"),
        ({"y": [0, np.inf, 1]}, "y: row 1 is inf"),
        ({"y": [0, 1]}, "y: it has 2 rows"),
        ({"y": np.ones((3, 2, 2))}, "y: .*shape"),
        ({"y": None}, "requires y"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight: row 1"),
        ({"sample_weight": [1, 1, np.nan]}, "sample_weight: row 2"),
        ({"sample_weight": [0, 0, 0]}, "sample_weight: every weight is zero"),
        ({"sample_weight": [1e308] * 3}, "sample_weight overflows"),
        ({"X": [1, 2, 3]}, "two dimensions"),
        ({"X": np.empty((3, 0))}, "0 feature"),
        ({"X": np.eye(3) * 1j}, "Complex"),
        ({"X": pd.DataFrame({"tags": [[1], [2], []]})}, "column 'tags'"),
        ({"X": pl.DataFrame({"tags": [[1], [2], []]})}, "column 'tags'"),
        ({"X": pl.LazyFrame({"x": [1, 2, 3]})}, "LazyFrame"),
    ],
)
def test_bad_data_is_named_and_leaves_the_model_as_it_was(cls, change, message):
    X, y = mixed_frame(60)
    model = small(cls).fit(X, target_for(cls, y))
    before = outputs(model, X)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"X": np.eye(3), "y": [0, 1, 0]} | change)
    assert_array_equal(outputs(model, X), before)


def test_the_wrong_type_of_target_is_refused():
    with pytest.raises(ValueError, match="continuous"):
        fr.RandomForestClassifier().fit(np.eye(2), [0.5, 1])
    with pytest.raises(ValueError, match="row 1 is missing"):
        fr.RandomForestClassifier().fit(np.eye(2), ["a", None])
    with pytest.raises(ValueError, match="classifier"):
        fr.RandomForestRegressor().fit(np.eye(2), ["a", "b"])


def test_bytes_and_intervals_are_levels_and_a_mixture_is_refused():
    X = pd.DataFrame({"bytes": [b"a", b"b"], "interval": pd.interval_range(0, 2)})
    assert list(tree(X).schema_["type"]) == ["category", "category"]
    with pytest.raises(TypeError, match=r"column 'x'.*date and str"):
        tree(pd.DataFrame({"x": [datetime.date(2024, 1, 1), "soon"]}))
