"""scikit-learn's metadata routing: which extra arguments a pipeline or search should pass on."""

import inspect
from typing import Any, Self

_METHODS = ("fit", "predict", "predict_proba", "decision_function", "score")
Request = bool | str | None


class Routing:
    def _metadata(self, method: str) -> list[str]:
        parameters = (
            inspect.signature(getattr(self, method)).parameters if hasattr(self, method) else {}
        )
        return [name for name in parameters if name not in ("X", "y")]

    def _request(self, method: str, requests: dict[str, Request]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("this needs sklearn.set_config(enable_metadata_routing=True)")
        if unknown := requests.keys() - self._metadata(method):
            raise TypeError(f"{method} takes {self._metadata(method)}, and not {sorted(unknown)}")
        new = {
            (method, name): request for name, request in requests.items() if request != UNCHANGED
        }
        vars(self)["_requests"] = vars(self).get("_requests", {}) | new
        return self

    def set_fit_request(self, **requests: Request) -> Self:
        """For each argument of `fit`: True to be passed it, False not to be, or its other name."""
        return self._request("fit", requests)

    def set_predict_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `predict`."""
        return self._request("predict", requests)

    def set_predict_proba_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `predict_proba`."""
        return self._request("predict_proba", requests)

    def set_decision_function_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `decision_function`."""
        return self._request("decision_function", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `score`."""
        return self._request("score", requests)

    def get_metadata_routing(self) -> Any:
        """The requests, as scikit-learn's `MetadataRequest`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing, requests = (
            MetadataRequest(owner=type(self).__name__),
            vars(self).get("_requests", {}),
        )
        for method in _METHODS:
            for name in self._metadata(method):
                # A search whose splitter takes groups would raise if the fit left them undecided.
                request = requests.get((method, name), True if name == "groups" else None)
                getattr(routing, method).add_request(param=name, alias=request)
        return routing
