"""The same estimators on a `dask.distributed` cluster. It needs the `dask` extra."""

from typing import Any

try:
    import dask
    import distributed
except ImportError:
    raise ImportError('forestrs.dask needs Dask: pip install "dask[distributed]"') from None

from forestrs._core.estimator import Estimator
from forestrs._core.params import NONE, check, integer
from forestrs._core.shared_params import draw_seed
from forestrs.boosting._base import Booster
from forestrs.dask import _boosting, _forests
from forestrs.dask._lazy import predict, predict_proba
from forestrs.dask._partitions import Partitioned
from forestrs.forest._base import Forest

__all__ = ["fit", "predict", "predict_proba"]


def fit[Model: Estimator](
    estimator: Model,
    X: Any,
    y: Any,
    *,
    client: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    max_rows: int | None = None,
) -> Model:
    """Fit a forest or a booster on a cluster, and return it as an ordinary fitted estimator.

    Parameters
    ----------
    X, y, sample_weight, groups
        Dask arrays or frames with the same partitions, or ordinary tables. If X is a Dask frame,
        the others may also be names of its columns.
    client
        A `dask.distributed` client. None is the current one.
    max_rows
        The maximum number of unbinned rows that one task may hold. None derives it from the
        workers' memory limits, and for boosting caps it at 100,000.
    """
    if not isinstance(estimator, Forest | Booster):
        raise TypeError(
            f"forestrs.dask.fit takes a forest or a booster, not {type(estimator).__name__}"
        )
    check("max_rows", max_rows, NONE | integer(1))
    estimator._check_params()
    if estimator.warm_start:
        raise ValueError("warm_start does not work on a cluster")
    client = client or distributed.get_client()
    seeded = estimator.__sklearn_clone__().set_params(
        random_state=draw_seed(estimator.random_state)
    )
    if dask.is_dask_collection(X):
        table = Partitioned.of_collections(client, seeded, X, y, sample_weight, groups)
    else:
        table = Partitioned.of_tables(client, seeded, X, y, sample_weight, groups)
    family: Any = _boosting if isinstance(estimator, Booster) else _forests
    model, results = family.fit(client, seeded, table, max_rows)
    estimator._state = table.fitted(model, estimator._declared_params(), results)
    return estimator
