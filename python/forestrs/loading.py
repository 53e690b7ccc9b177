"""Opening a saved model."""

from typing import Any

from . import boosting, forest, tree
from ._base import Estimator

_CLASSES = {
    name: kind
    for module in (tree, forest, boosting)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Estimator) and kind.__module__ == module.__name__
}


def load(path: Any) -> Any:
    """The fitted estimator that `save` wrote to a path or a binary file. It runs no code."""
    from . import _saving

    name, fitted = _saving.from_bytes(_saving.read(path))
    if name not in _CLASSES or fitted.params.keys() - _CLASSES[name]().get_params().keys():
        raise ValueError(
            f"cannot load the model: its class, {name[:50]!r}, or one of its parameters is unknown "
            "here; it may need a newer forestrs"
        )
    estimator = _CLASSES[name]._from_fit(fitted)
    is_alike = (
        hasattr(estimator, "predict_proba") == bool(fitted.labels)
        and hasattr(estimator, "staged_predict") == fitted.model.shape()[2]
    )
    if not is_alike:
        raise _saving.damaged(f"its trees are not those of a {name}")
    return estimator
