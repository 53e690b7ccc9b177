"""Fits on a real cluster of worker processes, on loopback."""

import _thread
import contextvars
import os
import subprocess
import sys
import threading
import time

import dask.array as da
import dask.dataframe as dd
import distributed
import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from forestrs import dask as frd
from forestrs._core.progress import listener
from forestrs.dask._cluster import running_workers
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import linear_model, metrics
from support import (
    FORESTS,
    customers,
    log_loss_of,
    mixed_frame,
    outputs,
    small,
    target_for,
    trees_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
Regressor, Classifier = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier
(X, Y), (X_NEW, Y_NEW) = mixed_frame(3000), mixed_frame(6000, seed=1)
TALL = np.random.default_rng(0).normal(size=(60_000, 8))


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 3,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(**options, silence_logs=50) as cluster,
        cluster.get_client() as cluster_client,
    ):
        yield cluster_client


def partitioned(frame, ends):
    """Returns a Dask frame whose partitions are divided at the rows in `ends`."""
    starts = [0, *ends]
    return dd.from_map(lambda a, b: frame[a:b], starts, [*ends, len(frame)], meta=frame[:0])


def sorted_partitions(y, **extra):
    """Returns X with a column `y`, sorted by it, both as a pandas frame and as a Dask frame.

    Sorting makes partitions lack some classes and levels. One is empty, and one has three rows.
    """
    frame = X.assign(y=y, **extra).sort_values("y", kind="stable", ignore_index=True)
    frame.loc[:900, "colour"] = None
    return frame, partitioned(frame, [800, 800, 803, 1900])


def wait_until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def n_running_tasks(client):
    return sum(
        client.run(lambda dask_worker: len(dask_worker.active_keys), on_error="ignore").values()
    )


def act_during_fit(client, action):
    """Starts a thread that calls `action` once tasks have been running for about a second."""

    def wait_and_act():
        for _ in range(3):
            time.sleep(0.3)
            wait_until(lambda: n_running_tasks(client) >= 2)
        action()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    return thread


def kill_a_worker(client):
    os.kill(max(client.run(os.getpid).values()), 9)


@pytest.mark.parametrize("cls", FORESTS)
def test_a_distributed_forest_equals_a_local_one(cls, client):
    frame, dask_frame = sorted_partitions(target_for(cls, Y), w=np.arange(3000) % 3)
    extra = {"class_weight": "balanced"} if hasattr(cls, "predict_proba") else {}
    local, remote = (small(cls, bootstrap=True, oob_score=True, **extra) for _ in range(2))
    local.fit(frame[X.columns], frame["y"], frame["w"])
    assert frd.fit(remote, dask_frame, "y", sample_weight="w") is remote
    assert trees_of(remote) == trees_of(local)
    assert (remote.oob_score_, remote.get_params()) == (local.oob_score_, local.get_params())
    assert_array_equal(outputs(remote, X_NEW), outputs(local, X_NEW))


def test_arrays_ordinary_tables_and_lazy_predictions(client):
    x, y = TALL[:2000], np.where(TALL[:2000, 0] > TALL[:2000, 1], "yes", "no")
    local, chunked = small(fr.RandomForestClassifier).fit(x, y), da.from_array(x, (700, 3))
    for data in [(x, y), (chunked, da.from_array(y, 900))]:
        assert trees_of(frd.fit(small(fr.RandomForestClassifier), *data)) == trees_of(local)
    assert_array_equal(frd.predict(local, chunked).compute(), local.predict(x))
    assert_array_equal(frd.predict_proba(local, chunked).compute(), local.predict_proba(x))
    frame, dask_frame = sorted_partitions(Y)
    model = small(Regressor).fit(X, Y)
    expected = pd.Series(model.predict(frame), name="prediction")
    pd.testing.assert_series_equal(frd.predict(model, dask_frame).compute(), expected)
    with pytest.raises(TypeError, match=r"forestrs\.dask"):
        model.predict(dask_frame)


def test_a_forest_on_samples_of_sorted_partitions(client):
    frame, dask_frame = sorted_partitions(Y)
    forest = fr.RandomForestRegressor(100, max_features=4, random_state=0)
    # 710 draws from all 3,000 rows give as many distinct rows, about 632, as a bootstrap of 1,000.
    local = forest.set_params(max_samples=710).fit(frame[X.columns], frame["y"]).score(X_NEW, Y_NEW)
    remote = frd.fit(forest.set_params(max_samples=None), dask_frame, "y", max_rows=1000)
    assert remote.score(X_NEW, Y_NEW) > local - 0.02
    assert max(tree.tree_.n_node_samples[0] for tree in remote) <= 1005
    assert np.std([tree.tree_.value[0, 0, 0] for tree in remote]) < 0.1 * Y.std()


@pytest.mark.parametrize(
    ("cls", "y", "params"),
    [
        (Regressor, Y, {}),
        (
            Regressor,
            np.exp(Y / 4),
            {"loss": "poisson", "monotonic_cst": {"normal": 1}, "n_jobs": 2},
        ),
        (Classifier, Y > 1, {"class_weight": "balanced", "max_features": 0.5}),
        (Classifier, np.array(list("abc"))[target_for(None, Y)], {"splitter": "random"}),
    ],
)
def test_summed_histograms_give_the_local_trees(cls, y, params, client):
    street = [f"street {row % 400}" for row in range(3000)]
    frame, dask_frame = sorted_partitions(y, street=street, w=np.arange(3000) % 3)
    x = frame.drop(columns=["y", "w"])
    tree_params = {"n_estimators": 4, "max_leaf_nodes": 6}
    local = small(cls, **tree_params, **params).fit(x, frame["y"], frame["w"])
    remote = frd.fit(
        small(cls, **tree_params, **params), dask_frame, "y", sample_weight="w", max_rows=9
    )
    assert remote._state.results.n_exchanges > 20
    assert_allclose(outputs(remote, x), outputs(local, x), atol=1e-6)
    assert_allclose(remote.train_score_, local.train_score_, 1e-6)
    assert_allclose(remote.expected_value_, local.expected_value_, atol=1e-6)


@pytest.mark.parametrize("params", [{}, {"n_iter_no_change": 5, "subsample": 0.8}])
def test_defaults_and_early_stopping_are_as_accurate_as_on_one_machine(params, client):
    y = TALL[:, 0] + (TALL[:, 1] > 0) + TALL[:, 7]
    x, y = TALL[np.argsort(y, kind="stable")][:, :4], np.sort(y)
    params = params | {"random_state": 0, "learning_rate": 0.4, "max_leaf_nodes": 4}
    local = Regressor(**params).fit(x, y)
    remote = frd.fit(
        Regressor(**params), da.from_array(x, 7000), da.from_array(y, 7000), max_rows=9
    )
    new = np.random.default_rng(1).normal(size=(50_000, 5))
    truth = new[:, 0] + (new[:, 1] > 0) + new[:, 4]
    ours, theirs = (
        metrics.root_mean_squared_error(truth, m.predict(new[:, :4])) for m in (remote, local)
    )
    assert ours < 1.005 * theirs
    assert len(remote.validation_score_) == remote.n_estimators_ < 1000


def as_dask_frame(frame, n_parts=5):
    return dd.from_pandas(frame, n_parts, sort=False)


@pytest.mark.parametrize("gives_groups", [False, True])
def test_a_customers_rows_on_several_workers_do_not_leak(gives_groups, client):
    x, y, customer = customers(150, 6, jitter=0)
    new = customers(5000, 1, seed=1)[:2]
    frame = as_dask_frame(x.assign(y=y, **({"id": customer.astype(str)} if gives_groups else {})))
    model = Classifier(random_state=0, n_iter_no_change=10, learning_rate=0.3)
    frd.fit(model, frame, "y", groups="id" if gives_groups else None, max_rows=9)
    assert model.n_features_in_ == x.shape[1]
    assert model.n_estimators_ < 15
    assert log_loss_of(model, *new) < 1


def test_a_value_that_the_sample_misses_gets_its_bin(client):
    x = np.zeros((400_000, 1))
    x[[7, 390_000]] = [[1], [2]]
    model = Regressor(1, learning_rate=1, min_samples_leaf=1, random_state=0)
    frd.fit(model, da.from_array(x, 90_000), da.from_array(100 * x[:, 0], 90_000))
    assert_allclose(model.predict([[0], [1], [2]]), [0, 100, 200], atol=1e-4)


def test_rows_of_small_weight_are_split_as_on_one_machine(client):
    x, is_heavy = TALL[:12_000, :3].round(1), TALL[:12_000, 3] > 1
    frame = pd.DataFrame(np.where(is_heavy[:, None], np.nan, x)).add_prefix("x")
    y, weights = x[:, 0] + np.sin(2 * x[:, 1]), np.where(is_heavy, 1e6, 1.0)
    tree_params = {"n_estimators": 6, "max_leaf_nodes": 6, "learning_rate": 0.5}
    local = Regressor(**tree_params).fit(frame, y, weights)
    dask_frame = as_dask_frame(frame.assign(y=y, w=weights))
    remote = frd.fit(Regressor(**tree_params), dask_frame, "y", sample_weight="w", max_rows=9)
    assert local.score(frame[~is_heavy], y[~is_heavy]) > 0.8
    assert_allclose(remote.predict(frame), local.predict(frame), atol=1e-5)


@pytest.mark.parametrize("cls", [Regressor, fr.RandomForestRegressor])
def test_a_fit_uses_the_given_client_and_waits_for_a_worker(cls):
    script = f"""
import dask.array as da, distributed, numpy as np, forestrs as fr
if __name__ == "__main__":
    options = {{"processes": False, "dashboard_address": None}}
    with distributed.LocalCluster(0, threads_per_worker=1, silence_logs=50, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        with distributed.Client(cluster, set_as_default=False) as client:
            x = np.random.default_rng(0).random((400, 2))
            parts = da.from_array(x, 100), da.from_array(x[:, 0], 100)
            model = fr.dask.fit(fr.{cls.__name__}(30), *parts, client=client, max_rows=200)
            tuned = fr.tune(model, x, x[:, 0], grid={{}}, cv=2, client=client)
            print(model.score(x, x[:, 0]) > 0.9, tuned.best_score_ < 0.1)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True\n"


def set_status(status, dask_worker):
    # Otherwise Dask's memory monitor would resume the paused worker.
    dask_worker.memory_manager.memory_pause_fraction = False
    dask_worker.status = distributed.Status[status]


def test_a_paused_worker_is_left_out(client):
    paused = min(client.nthreads())
    client.run(set_status, "paused", workers=[paused])
    try:
        wait_until(lambda: paused not in running_workers(client))
        x, y = da.from_array(TALL[:3000], 500), da.from_array(TALL[:3000, 0], 500)
        model = frd.fit(Regressor(3, max_leaf_nodes=3), x, y, max_rows=9)
    finally:
        client.run(set_status, "running", workers=[paused])
    assert model.n_estimators_ == 3
    wait_until(lambda: len(running_workers(client)) == 3)


def test_partitions_are_checked_and_keep_ordered_categories(client):
    sizes = pd.Categorical.from_codes(np.arange(300) % 3, ["S", "M", "L", "XL"], ordered=True)
    frame = pd.DataFrame({"size": sizes, "y": np.arange(300.0) % 3})
    dask_frame = as_dask_frame(frame, 3)
    model = frd.fit(Regressor(3, monotonic_cst=[1]), dask_frame, "y", max_rows=9)
    assert model.predict_one(["XL"]) == model.predict_one(["L"]) > model.predict_one(["M"])
    with pytest.raises(ValueError, match="still has the target"):
        frd.fit(Regressor(3), dask_frame, dask_frame["y"])
    with pytest.raises(ValueError, match=r"partition .*another order"):
        frd.fit(
            Regressor(3), dask_frame[["size"]], dask_frame["y"].map_partitions(lambda y: y[::-1])
        )


def test_parquet_files_keep_their_rows_beside_their_targets(client, tmp_path):
    frame = pd.DataFrame(TALL[:4000]).add_prefix("x")
    dd.from_pandas(frame, 10).to_parquet(tmp_path)
    x, y = frame.drop(columns="x0"), frame["x0"]
    dask_frame = dd.read_parquet(tmp_path)
    remote = frd.fit(small(Regressor), dask_frame.drop(columns="x0"), dask_frame["x0"])
    assert trees_of(remote) == trees_of(small(Regressor).fit(x, y))


def test_a_small_table_is_boosted_on_one_worker(client):
    frame, dask_frame = sorted_partitions(Y)
    local = Regressor(random_state=0).fit(frame[X.columns], frame["y"])
    assert trees_of(frd.fit(Regressor(random_state=0), dask_frame, "y")) == trees_of(local)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Regressor(loss="huber"), Y, "loss='huber'"),
        (Regressor(max_bins=None), Y, "max_bins=None"),
        (Regressor(warm_start=True), Y, "warm_start"),
        (fr.RandomForestRegressor(oob_score=True), Y, "oob_score"),
        (Regressor(), np.r_[Y[1:], np.nan], "partition 4: y: row 1099 is NaN"),
        (Regressor(loss="gamma"), Y, "gamma"),
    ],
)
def test_unsupported_settings_and_bad_targets_are_named(model, y, message, client):
    with pytest.raises(ValueError, match=message):
        frd.fit(model, sorted_partitions(y)[1], "y", max_rows=100)
    assert not hasattr(model, "n_features_in_")


def test_a_search_gives_the_local_table(client):
    for model, x, grid in [
        (fr.RandomForestRegressor(), X[:600], {"n_estimators": [3, 9], "max_features": [2, 5]}),
        (linear_model.Ridge(), TALL[:600], {"alpha": [1, 100]}),
    ]:
        local, remote = (
            fr.tune(model, x, Y[:600], grid=grid, cv=3, client=c) for c in (None, client)
        )
        assert_equal(dict(remote.table_), dict(local.table_))


@pytest.mark.parametrize("model", [fr.BaggedTreesRegressor(10**5, max_depth=6), Regressor(10**5)])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_frees_the_cluster(model, client):
    act_during_fit(client, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        frd.fit(model, da.from_array(TALL, 9000), da.from_array(TALL[:, 0], 9000), max_rows=50_000)
    wait_until(lambda: n_running_tasks(client) == 0)


def test_progress_reaches_the_client_before_a_task_ends(client):
    context = contextvars.copy_context()
    context.run(listener.set, lambda done, total: done and sys.exit(done))
    with pytest.raises(SystemExit) as stopped:
        context.run(frd.fit, fr.BaggedTreesRegressor(10**5, max_depth=6), TALL, TALL[:, 0])
    assert 0 < stopped.value.code < 10**5 / 4
    wait_until(lambda: n_running_tasks(client) == 0)


def test_a_killed_worker_costs_a_forest_only_time(client):
    model, y = fr.BaggedTreesRegressor(60, random_state=0), TALL[:, 0] * TALL[:, 1]
    killer = act_during_fit(client, lambda: kill_a_worker(client))
    remote = trees_of(frd.fit(model, TALL, y))
    killer.join()
    assert remote == trees_of(model.fit(TALL, y))
    client.wait_for_workers(3)


def test_a_killed_worker_ends_boosting_with_an_error(client):
    model = Regressor(10**5)
    act_during_fit(client, lambda: kill_a_worker(client))
    with pytest.raises(RuntimeError, match="during the fit"):
        frd.fit(model, da.from_array(TALL, 9000), da.from_array(TALL[:, 0], 9000), max_rows=9)
    assert not hasattr(model, "n_features_in_")
    wait_until(lambda: n_running_tasks(client) == 0)
