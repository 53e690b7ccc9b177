"""Model files are complete, small and safe to open, and old ones still open."""

import copy
import datetime
import errno
import io
import json
import os
import pickle
import struct
import subprocess
import zlib
from decimal import Decimal

import forestrs as fr
import joblib
import numpy as np
import pandas as pd
import pytest
from forestrs import _native
from numpy.testing import assert_array_equal, assert_equal
from sklearn.ensemble import RandomForestRegressor
from support import DATA, ESTIMATORS, mixed_frame, outputs, small, target_for, trees_of

X, Y = mixed_frame()
MODELS = DATA / "models"


def saved(model):
    file = io.BytesIO()
    model.save(file)
    return file.getvalue()


def loaded(content):
    return fr.load(io.BytesIO(content))


def attributes(model):
    """Returns a model's fitted attributes in a form that `assert_equal` can compare."""
    names = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
    found = {name: getattr(model, name) for name in names if hasattr(model, name)}
    trees = np.ravel(found.pop("estimators_", [model]))
    found["tree_"] = [vars(tree.tree_) | {"_model": 0, "_schema": 0} for tree in trees]
    found["schema_"] = {name: column.tolist() for name, column in found["schema_"].items()}
    return found


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_saving_pickling_and_copying_keep_everything(cls, tmp_path):
    wanted = {"oob_score": True, "bootstrap": True, "early_stopping": True, "ccp_alpha": 0.001}
    params = {name: value for name, value in wanted.items() if name in cls().get_params()}
    model = small(cls, **params | ({"ccp_alpha": "cv"} if "Decision" in cls.__name__ else {}))
    model.fit(X, target_for(cls, Y)).save(tmp_path / "m")
    joblib.dump(model, tmp_path / "j")
    copies = [fr.load(tmp_path / "m"), joblib.load(tmp_path / "j"), copy.deepcopy(model)]
    for restored in copies:
        assert (type(restored), restored.get_params()) == (cls, model.get_params())
        assert_array_equal(outputs(restored, X), outputs(model, X))
        assert_equal(attributes(restored), attributes(model))
        assert saved(restored) == saved(model)
    assert saved(model) in pickle.dumps(model)
    assert saved(model.set_params(n_jobs=1).fit(X, target_for(cls, Y))) == saved(copies[0])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([10, 20], np.uint8),
        np.array([2**63 - 2, 2**63 - 1]),
        np.array([1.0, 2.0], np.float32),
        np.array(['한글 "\\\n', "\ud800"]),
        np.array([b"a", b"\xff"]),
        np.array([Decimal(1), Decimal(2)]),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    ],
)
def test_labels_names_and_levels_keep_their_types(labels):
    frame = pd.DataFrame({("a", 1): pd.Categorical([np.inf, 0.5]), 7: ["<&>", "$"]})
    restored = loaded(saved(fr.DecisionTreeClassifier().fit(frame, labels)))
    assert_array_equal(restored.predict(frame.iloc[:, ::-1]), labels, strict=True)


def test_arbitrary_objects_are_pickled_but_never_saved_to_a_file():
    bands = pd.cut(Y, 3)
    model = small(fr.RandomForestClassifier).fit(X, bands)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(TypeError, match="type Interval cannot be saved"):
        saved(model)
    model = small(fr.RandomForestRegressor, oob_score=np.dot, random_state=np.random.RandomState(0))
    restored = loaded(saved(model.fit(X, Y)))
    with pytest.raises(ValueError, match=r"oob_score. parameter must be .* '<dot, not saved>'"):
        restored.fit(X, Y)
    assert_array_equal(restored.set_params(oob_score=True).fit(X, Y).predict(X), model.predict(X))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_file_holds_no_training_rows(cls):
    tall, y = mixed_frame(20_000)
    model = small(cls, max_depth=2).fit(tall, target_for(cls, y), y * y)
    assert len(saved(model)) < 12_000


def test_a_forests_file_is_a_tenth_of_scikit_learns_pickle():
    x = np.random.default_rng(0).normal(size=(2000, 6))
    classes = fr.RandomForestRegressor, RandomForestRegressor
    forests = [cls(50, max_features=0.5, random_state=0) for cls in classes]
    ours, theirs = (forest.fit(x, x.sum(axis=1)) for forest in forests)
    assert 10 * len(saved(ours)) < len(pickle.dumps(theirs))


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.frs")), ids=lambda path: path.stem)
def test_a_model_of_any_format_version_opens(path):
    expected = json.loads((MODELS / f"{path.name.split('-')[0]}.json").read_text())
    found = outputs(fr.load(path), pd.DataFrame(expected["records"]))
    found = np.hstack(found) if isinstance(found, list) else found.reshape(len(found), -1)
    assert_array_equal(found, expected["outputs"][path.name])


RELEASED = MODELS.parent / "released"


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.[fp][rk][sl]")), ids=lambda p: p.name)
def test_what_the_first_release_saved_or_pickled_opens(path):
    model = fr.load(path) if path.suffix == ".frs" else pickle.loads(path.read_bytes())
    expected = json.loads((RELEASED / "predictions.json").read_text())[path.stem]
    rows = pd.read_csv(MODELS.parent / "carseats.csv")[:20]
    found = outputs(getattr(model, "best_estimator_", model), rows)
    np.testing.assert_allclose(found, expected, 1e-12)


def test_an_error_says_how_a_file_is_wrong():
    content = (MODELS / "v1-binary.frs").read_bytes()
    for position in range(len(content)):
        with pytest.raises(ValueError, match="cut short"):
            loaded(content[:position])
        with pytest.raises(ValueError, match="damaged"):
            loaded(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
    header = content[:8] + struct.pack("<I", 99) + content[12:20]
    with pytest.raises(ValueError, match="version, 99, is newer"):
        loaded(header + struct.pack("<I", zlib.crc32(header)) + content[24:])
    with pytest.raises(ValueError, match="not a forestrs model"):
        loaded(pickle.dumps(fr.DecisionTreeRegressor()))


@pytest.mark.parametrize(
    "change",
    [
        {"estimator": "os.system"},
        {"estimator": "DecisionTreeRegressor"},
        {"columns": []},
        {"classes": [{"items": [1], "dtype": "int64"}]},
        {"classes": [{"items": ["a", "b"], "dtype": "U999999999"}]},
        {"classes": [7]},
        {"n_targets": "1"},
        {"params": {"on_unknown": "missing", "cache": 1}},
        {"results": {"seed": {"floats": "", "shape": [10**12]}}},
    ],
)
def test_a_wrong_description_under_a_right_checksum_is_refused(change):
    model, text = _native.Model.from_bytes((MODELS / "v1-binary.frs").read_bytes())
    for description in (json.dumps(json.loads(text) | change), "[" * 10**5):
        with pytest.raises(ValueError, match="cannot load the model"):
            loaded(model.to_bytes(description, 1))


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    model, path = fr.DecisionTreeRegressor().fit(X, Y), tmp_path / "model"
    path.write_bytes(b"old")
    path.chmod(0o600)
    mode = path.stat().st_mode

    def full_disk(_):
        # The old file is still intact, so killing the process here would lose nothing.
        assert path.read_bytes() == b"old"
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="full"):
            model.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model"], b"old")
    model.save(path)
    assert (path.read_bytes(), path.stat().st_mode) == (saved(model), mode)


def test_a_pickle_from_the_first_release_keeps_its_weights():
    forest = pickle.loads((RELEASED / "weighted_forest.pkl").read_bytes())
    for model in (forest, copy.deepcopy(forest)):
        assert {*np.concatenate(model.estimators_samples_) % 3} == {1, 2}


def test_pickles_name_only_public_classes():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    found, weights = set(), np.arange(len(Y)) % 3
    objects = [small(cls).fit(X, target_for(cls, Y), weights) for cls in ESTIMATORS]
    tuned = fr.tune(fr.LinearBaseline(), X, Y, cv=fr.KFold(3))
    objects += [tuned, fr.compare({"a": tuned, "b": tuned}), objects[0].schema_]
    objects += [
        fr.permutation_importance(tuned, X, Y),
        fr.partial_dependence(objects[0], X, "count"),
    ]
    objects += [pickle.loads(path.read_bytes()) for path in RELEASED.glob("*.pkl")]
    assert repr(Recorder(io.BytesIO(pickle.dumps(objects))).load()) == repr(objects)
    assert [name for name in found if name.startswith("forestrs") and "._" in name] == []


def test_rust_fits_the_default_models_and_python_opens_its_files(tmp_path):
    command = ["cargo", "run", "--quiet", "--locked", "--example", "default_models", "--", tmp_path]
    subprocess.run(command, cwd=DATA.parent.parent, check=True)
    stores = pd.read_csv(DATA / "carseats.csv")
    sales = stores.pop("Sales")
    classes = {"booster": fr.GradientBoostingRegressor, "forest": fr.RandomForestRegressor}
    for name, cls in classes.items():
        from_rust = fr.load(tmp_path / f"{name}.frs")
        from_python = cls(random_state=0).fit(stores, sales)
        assert (type(from_rust), trees_of(from_rust)) == (cls, trees_of(from_python))
        assert_array_equal(
            loaded(saved(from_rust)).predict(stores.iloc[:, ::-1]), from_python.predict(stores)
        )
        assert attributes(from_rust).keys() < attributes(from_python).keys()
    codes = stores.apply(
        lambda column: column if column.dtype.kind in "if" else column.rank(method="dense") - 1
    )
    assert_array_equal(
        fr.load(tmp_path / "unnamed.frs").predict(codes.to_numpy()), from_python.predict(stores)
    )
