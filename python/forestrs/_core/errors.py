"""Errors and warnings that scikit-learn's handlers recognize, without importing scikit-learn."""

import sys
import warnings
from functools import cache
from typing import Any


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted, self.args


@cache
def _combined_with(sklearn_error: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, sklearn_error), {"__module__": __package__})


def not_fitted(*message: str) -> NotFittedError:
    """A `NotFittedError`, which also inherits from scikit-learn's if that library is loaded."""
    exceptions = sys.modules.get("sklearn.exceptions")
    return (_combined_with(exceptions.NotFittedError) if exceptions else NotFittedError)(*message)


def warn_of_column_vector() -> None:
    """Warn of a y with shape (n, 1), only if scikit-learn is loaded. Such a y is unambiguous, but
    code written for scikit-learn expects the warning."""
    if exceptions := sys.modules.get("sklearn.exceptions"):
        message = "A column-vector y was passed when a 1d array was expected; it is read as one"
        warnings.warn(message, exceptions.DataConversionWarning, stacklevel=5)
