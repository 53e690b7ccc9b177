"""Opening a saved model."""

from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from forestrs import boosting, forest, tree
from forestrs._core.estimator import Estimator

if TYPE_CHECKING:

    class Loaded(Estimator, Any):  # type: ignore[misc]
        """The result of `load`. Its class depends on the file, so it type-checks as any class."""

        def predict(self, X: Any, **options: Any) -> NDArray[Any]: ...


_CLASSES = {
    name: cls
    for module in (tree, forest, boosting)
    for name, cls in vars(module).items()
    if isinstance(cls, type) and issubclass(cls, Estimator) and cls.__module__ == module.__name__
}


def load(path: Any) -> "Loaded":
    """Load a fitted estimator that `save` wrote, from a path or an open binary file. Unlike
    unpickling, this runs no code from the file."""
    from forestrs._io import files, model_file

    saved = model_file.from_bytes(files.read(path))
    cls = _CLASSES.get(saved.estimator)
    if (
        cls is None
        or saved.params.keys() - cls().get_params().keys()
        or saved.results.keys() - vars(cls._results_class()).keys()
    ):
        raise ValueError(
            f"cannot load the model: its class, {saved.estimator[:50]!r}, or one of its parameters "
            "is unknown here; it may need a newer forestrs"
        )
    is_classifier = cls._estimator_type == "classifier"
    if is_classifier != bool(saved.labels) or cls._is_booster != saved.model.is_booster:
        raise model_file.damaged(f"its trees are not those of a {saved.estimator}")
    return cast("Loaded", cls._from_fit(cls._read_saved(saved)))
