"""scikit-learn's metadata routing: which extra arguments a pipeline or search should pass on."""

import inspect
from typing import Any

_METHODS = ("fit", "predict", "predict_proba", "decision_function", "score")

Request = bool | str | None
Requests = dict[tuple[str, str], Request]
"""Requests keyed by (method name, argument name)."""


def _extra_arguments(estimator: Any, method: str) -> list[str]:
    if not hasattr(estimator, method):
        return []
    return [
        name
        for name in inspect.signature(getattr(estimator, method)).parameters
        if name not in ("X", "y")
    ]


def read_requests(estimator: Any, method: str, given: dict[str, Request]) -> Requests:
    """Check the arguments of `set_<method>_request`, and return the requests that they change."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import UNCHANGED

    if not get_config()["enable_metadata_routing"]:
        raise RuntimeError("this needs sklearn.set_config(enable_metadata_routing=True)")
    arguments = _extra_arguments(estimator, method)
    if unknown := given.keys() - arguments:
        raise TypeError(f"{method} takes {arguments}, and not {sorted(unknown)}")
    return {(method, name): request for name, request in given.items() if request != UNCHANGED}


def as_metadata_request(estimator: Any, requests: Requests) -> Any:
    from sklearn.utils.metadata_routing import MetadataRequest

    routing = MetadataRequest(owner=type(estimator).__name__)
    for method in _METHODS:
        for name in _extra_arguments(estimator, method):
            # `groups` is requested by default. Otherwise a search that passes groups to its
            # splitter would raise, because `fit` takes them too and has no request set.
            request = requests.get((method, name), True if name == "groups" else None)
            getattr(routing, method).add_request(param=name, alias=request)
    return routing
