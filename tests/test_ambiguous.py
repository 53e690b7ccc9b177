"""Input that could be misread gives the right answer, or an error that names the cause."""

import collections
import datetime
import io
import pickle
from decimal import Decimal

import forestrs as fr
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ESTIMATORS, memorising, mixed_frame, outputs, small, target_for, trees_of

Tree = fr.DecisionTreeRegressor
X, Y = mixed_frame(200)
SIZES = ["XS", "S", "M", "L", "XL"]


def reloaded(model):
    model.save(file := io.BytesIO())
    return fr.load(io.BytesIO(file.getvalue()))


INTEGER_TABLES = {
    "pandas": lambda ids: pd.DataFrame({"id": pd.array(ids, "Int64")}),
    "pandas on Arrow": lambda ids: pd.DataFrame({"id": pd.array(ids, "int64[pyarrow]")}),
    "pandas category": lambda ids: pd.DataFrame({"id": pd.array(ids, "Int64")}).astype("category"),
    "polars": lambda ids: pl.DataFrame({"id": ids}),
    "polars 128": lambda ids: pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128)}),
    "pyarrow": lambda ids: pa.table({"id": ids}),
    "masked": lambda ids: np.ma.masked_equal([[each or 0] for each in ids], 0),
    "lists": lambda ids: [[each or np.nan] for each in ids],
    "records": lambda ids: [{"id": each} for each in ids],
}


@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize("library", INTEGER_TABLES)
def test_large_integers_beside_a_null_are_exact_levels(library, repeats):
    table = INTEGER_TABLES[library]
    ids = [10**18 + 7, 10**18 + 8, 9 * 10**18 + 7] * repeats
    y = [1, 2, 3] * repeats
    for extra in ([], [None]):
        model = Tree(categorical_features=[0]).fit(table(ids + extra), y + [9] * len(extra))
        assert model.schema_["levels"][0] == ids[:3]
        assert_array_equal(model.predict(table([*ids, None]))[:-1], y)
    with pytest.raises(TypeError, match="too coarse"):
        model.predict_one([float(ids[0])])


class ArrowStream:
    """A table that, like a DuckDB result, offers only an Arrow stream that can be read once."""

    def __init__(self, frame):
        self.reader = pa.Table.from_pandas(frame, preserve_index=False).to_reader(64)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


class UnknownTable:
    """A table of an unknown library, with named columns and a conversion to an array."""

    def __init__(self, frame):
        self.frame, self.columns = frame, frame.columns

    def __len__(self):
        return len(self.frame)

    def __getitem__(self, name):
        return self.frame[name].to_numpy()

    def __array__(self, dtype=None, copy=None):
        return self.frame.to_numpy(dtype)


def as_named_tuples(frame):
    return [*map(collections.namedtuple("Row", frame.columns)._make, frame.to_numpy(object))]


NAMED_TABLES = {
    "narwhals": nw.from_native,
    "narwhals on polars": lambda frame: nw.from_native(pl.from_pandas(frame)),
    "stream": ArrowStream,
    "named": UnknownTable,
    "records": lambda frame: frame.to_dict("records"),
    "named tuples": as_named_tuples,
    "structured": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("container", NAMED_TABLES)
def test_any_named_table_is_read_by_name(container):
    model, wrap = Tree().fit(X, Y), NAMED_TABLES[container]
    assert_array_equal(model.predict(wrap(X.iloc[:, ::-1])), model.predict(X))
    assert trees_of(Tree().fit(wrap(X), Y)) == trees_of(model)


@pytest.mark.parametrize("container", ["narwhals", "stream", "records"])
def test_tuning_importance_and_splitting_take_any_named_table(container):
    wrap, options = NAMED_TABLES[container], {"grid": {}, "cv": 3}
    tuned = fr.tune(Tree(), wrap(X), Y, **options)
    assert tuned.best_score_ == fr.tune(Tree(), X, Y, **options).best_score_
    assert fr.permutation_importance(tuned, wrap(X), Y).importances_mean.argmax() in (0, 2, 3)
    train, test, *_ = fr.train_test_split(wrap(X), Y)
    assert (len(tuned.predict(train)), len(tuned.predict(test))) == (150, 50)


def test_a_key_that_a_record_lacks_is_missing():
    model = Tree().fit([{"a": 1, "b": "x"}, {"a": 1}, {"b": "x", "a": 2}], [1, 2, 3])
    assert_array_equal(model.predict(pd.DataFrame({"b": ["x", None], "a": [1, 1]})), [1, 2])


def test_a_frame_without_columns_names_the_separator():
    frame = pd.read_csv(io.StringIO("a;b;y\n1;2;3\n4;5;6\n"))
    with pytest.raises(ValueError, match="wrong separator"):
        Tree().fit(frame.iloc[:, :-1], [3, 6])


BOOSTER = small(fr.GradientBoostingRegressor).fit(X, Y)
# Each call pairs the rows of X with those of another argument.
CALLS_WITH_A_SERIES = {
    "fit": lambda other: Tree().fit(X, other),
    "weights": lambda other: Tree().fit(X, Y, other),
    "groups": lambda other: Tree().fit(X, Y, groups=other),
    "offset": lambda other: small(fr.GradientBoostingRegressor).fit(X, Y, offset=other),
    "y_val": lambda other: small(fr.GradientBoostingRegressor).fit(X, Y, X_val=X, y_val=other),
    "linear": lambda other: fr.LinearBaseline().fit(X, other),
    "predict": lambda other: BOOSTER.predict(X, offset=other),
    "score": lambda other: BOOSTER.score(X, other),
    "accuracy": lambda other: fr.DecisionTreeClassifier().fit(X, Y > 0).score(X, other > 1),
    "tune": lambda other: fr.tune(fr.LinearBaseline(), X, other, cv=2),
    "split": lambda other: fr.train_test_split(X, Y, other),
    "folds": lambda other: [*fr.KFold(2).split(X, other)],
    "importance": lambda other: fr.permutation_importance(BOOSTER, X, other),
    "plot": lambda other: fr.plot_predictions(BOOSTER, X, other),
}


@pytest.mark.parametrize("call", CALLS_WITH_A_SERIES)
def test_the_same_index_in_another_order_is_refused(call):
    other = pd.Series(abs(Y))
    with pytest.raises(ValueError, match="index labels of X in another order"):
        CALLS_WITH_A_SERIES[call](other[::-1])
    CALLS_WITH_A_SERIES[call](other)
    CALLS_WITH_A_SERIES[call](other.set_axis(other.index + 1))


@pytest.mark.parametrize("cls", [*ESTIMATORS, fr.LinearBaseline])
def test_a_target_that_is_still_in_the_table_is_refused(cls):
    y = np.where(Y > 1, "high", "low") if hasattr(cls, "predict_proba") else Y
    frame = X.assign(y=y)
    model = cls() if cls is fr.LinearBaseline else small(cls)
    polars = pl.from_pandas(frame)
    for table, target in [(frame, frame["y"]), (frame, frame[["y"]]), (polars, polars["y"])]:
        with pytest.raises(ValueError, match="still has the target, 'y'"):
            model.fit(table, target)
    assert model.fit(frame, pd.Series(y[::-1], name="y")).n_features_in_ == 9


def test_a_number_that_is_one_columns_name_and_anothers_position_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (50, 3)), columns=[1, 2, 3])
    model = Tree().fit(frame, Y[:50])
    for call in [
        lambda: Tree(categorical_features=[1]).fit(frame, Y[:50]),
        lambda: Tree(monotonic_cst={1: 1}).fit(frame, Y[:50]),
        lambda: fr.GradientBoostingRegressor(2, interaction_cst=[[1]]).fit(frame, Y[:50]),
        lambda: fr.partial_dependence(model, frame, 1),
    ]:
        with pytest.raises(ValueError, match="one column's name and the position of another, 2"):
            call()
    assert fr.partial_dependence(model, frame, [0, 3]).features_ == ["1", "3"]


def size_frame(codes):
    return pd.DataFrame({"size": pd.Categorical.from_codes(codes, SIZES, ordered=True)})


@pytest.mark.parametrize("container", [pd.DataFrame, pa.table], ids=["pandas", "pyarrow"])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_an_ordered_category_is_split_in_its_order(cls, container):
    codes = np.repeat([0, 1, 2, 3, -1], [60, 20, 20, 20, 10])
    y = (codes == 3) * 1
    model = memorising(cls, monotonic_cst={"size": 1}).fit(container(size_frame(codes)), y)
    for each in (model, reloaded(model), pickle.loads(pickle.dumps(model))):
        extra_large, large, medium, missing = each.predict(
            container(size_frame([4, 3, 2, -1] * 50))
        )[:4]
        assert extra_large == large > 0.9 > 0.2 > max(medium, missing)
        found = [each.predict_one([size]) for size in ("XL", "?", "XXL")]
        assert found == [large, missing, missing]
    assert model.schema_["type"][0] == "ordered category"


def test_an_ordered_category_shows_its_levels():
    frame, y = size_frame([0, 1, 2, 3] * 5), [0, 0, 1, 1] * 5
    tree = Tree().fit(frame, y)
    assert "size <= S" in fr.export_text(tree)
    assert [*fr.partial_dependence(tree, frame, "size").grid_values[0]] == SIZES[:4]
    assert_allclose(
        fr.LinearBaseline().fit(frame, y).predict(size_frame([0, 3, -1])), [0, 1, 0.5], atol=1e-9
    )
    unordered = Tree(categorical_features=["size"], max_depth=1).fit(frame, [0, 1, 0, 1] * 5)
    assert_array_equal(unordered.predict(frame[:4]), [0, 1, 0, 1])


@pytest.mark.parametrize("repeats", [1, 100])
def test_another_spelling_of_a_level_is_that_level(repeats):
    known = pd.DataFrame({"town": ["Zürich", "New York", "a", "A"]})
    model = Tree(on_unknown="raise").fit(known, [1, 2, 3, 4])
    spelled = ["Zu\u0308rich", "ZÜRICH", " new\u00a0 york", "a ", " A"]
    found = model.predict(pd.DataFrame({"town": spelled * repeats}))
    assert_array_equal(found, [1, 1, 2, 3, 4] * repeats)
    assert [reloaded(model).predict_one([town]) for town in spelled] == [1, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("pair", "cause"),
    [(["red", "Red"], "letter case"), (["é", "e\u0301"], "Unicode"), (["a b", "a  b"], "spaces")],
)
def test_two_spellings_in_a_fit_are_refused_unless_declared(pair, cause):
    with pytest.raises(ValueError, match=f"'town' of X: .* differ only in {cause}"):
        Tree().fit(pd.DataFrame({"town": pair}), [0, 1])
    with pytest.raises(ValueError, match=f"y: .* differ only in {cause}"):
        fr.DecisionTreeClassifier().fit([[0], [1]], pair)
    declared = pd.Series(pair, dtype="category")
    model = fr.DecisionTreeClassifier().fit(declared.to_frame(), declared)
    assert [*model.predict(pd.DataFrame({0: pair}))] == pair


@pytest.mark.parametrize(
    "container",
    [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.astype(object)],
    ids=["pandas", "polars", "pyarrow", "objects"],
)
def test_times_with_and_without_a_zone_do_not_mix(container):
    naive = pd.DataFrame({"at": pd.date_range("2020", periods=4, freq="h")})
    zoned = naive.assign(at=naive["at"].dt.tz_localize("Asia/Seoul"))
    for fitted, new in [(naive, zoned), (zoned, naive)]:
        model = reloaded(Tree().fit(container(fitted), range(4)))
        with pytest.raises(TypeError, match=r"'at' of X: its times had .* time zone in the fit"):
            model.predict(container(new))
        with pytest.raises(TypeError, match="time zone"):
            model.predict_one([new["at"][0].to_pydatetime()])
    in_utc = zoned.assign(at=zoned["at"].dt.tz_convert("UTC"))
    assert_array_equal(model.predict(container(in_utc)), range(4))
    assert np.isfinite(model.predict(naive.assign(at=pd.NaT))).all()
    mixed = [[datetime.datetime(2020, 1, 1)], [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)]]
    with pytest.raises(ValueError, match="mixes times"):
        Tree().fit(mixed, [0, 1])


@pytest.mark.parametrize("cls", [cls for cls in ESTIMATORS if "warm_start" in cls().get_params()])
def test_a_warm_start_refuses_new_levels(cls):
    y = target_for(cls, Y)
    model = small(cls, warm_start=True).fit(X, y).set_params(n_estimators=13)
    with pytest.raises(ValueError, match=r"'colour' of X: .* 'pink', and warm_start cannot"):
        model.fit(X.replace("red", "pink"), y)
    assert np.isfinite(outputs(model.fit(X, y), X.replace("red", "pink"))).all()


@pytest.mark.parametrize("cls", [*ESTIMATORS, fr.LinearBaseline])
def test_on_unknown_can_change_after_the_fit(cls):
    is_linear = cls is fr.LinearBaseline
    new = X.replace("red", "pink")
    model = cls().fit(X, Y) if is_linear else reloaded(small(cls).fit(X, target_for(cls, Y)))
    model.set_params(on_unknown="raise")
    for each in [pickle.loads(pickle.dumps(model)), model if is_linear else reloaded(model)]:
        with pytest.raises(ValueError, match="'pink', and on_unknown is 'raise'"):
            each.predict(new)
    assert len(model.set_params(on_unknown="missing").predict(new)) == len(new)
    with pytest.raises(ValueError, match="'on_unknown' parameter"):
        model.set_params(on_unknown="ignore").predict(new)


def test_decimals_are_the_same_floats_from_any_library():
    prices = [Decimal(cents) / 100 for cents in range(1, 3000, 7)]
    frame = pd.DataFrame({"price": prices})
    tables = [frame, pa.table(frame), pl.DataFrame({"price": prices}), frame.astype(float)]
    assert len({trees_of(Tree().fit(table, range(len(prices)))) for table in tables}) == 1


def dictionary(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), pa.array(values))


ARROW_COLUMNS = {
    "string view": lambda: pa.array(["x", "y", None, "x"], pa.string_view()),
    "run ends": lambda: pc.run_end_encode(pa.array(["x", "y", None, "x"])),
    "run ends of numbers": lambda: pc.run_end_encode(pa.array([1, 2, None, 1])),
    "json": lambda: pa.array(["[]", "{}", None, "[]"], pa.json_()),
    "uuid": lambda: pa.array([b"x" * 16, b"y" * 16, None, b"x" * 16], pa.uuid()),
    "bool8": lambda: pa.array([0, 1, None, 0], pa.bool8()),
    "float16": lambda: pa.array([1.0, 2.0, None, 1.0]).cast(pa.float16()),
    "chunks": lambda: pa.chunked_array(
        [dictionary([0, 1], ["x", "y", None]), dictionary([0, 1], [None, "x"])]
    ),
}


@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_rare_arrow_types_are_read(name):
    table = pa.table({"a": ARROW_COLUMNS[name]()})
    assert_array_equal(Tree().fit(table, [1, 2, 3, 1]).predict(table), [1, 2, 3, 1])
    assert len(Tree().fit(table, range(4)).predict(table[:0])) == 0


def test_an_unsupported_arrow_type_is_refused_by_name():
    table = pa.table({"wait": pa.array([(1, 0, 0)], pa.month_day_nano_interval())})
    with pytest.raises(TypeError, match="'wait' of X: its type is month"):
        Tree().fit(table, [1])
