"""Opening a saved model."""

from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from . import boosting, forest, tree
from ._base import Estimator

if TYPE_CHECKING:

    class Loaded(Estimator, Any):  # type: ignore[misc]
        """Only the file knows its class, so a type checker lets it pass for any estimator."""

        def predict(self, X: Any, **options: Any) -> NDArray[Any]: ...


_CLASSES = {
    name: kind
    for module in (tree, forest, boosting)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Estimator) and kind.__module__ == module.__name__
}


def load(path: Any) -> "Loaded":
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
    return cast("Loaded", estimator)
