"""Exceptions that are scikit-learn's too where that is loaded, so that its handlers see them."""

import sys
import warnings
from functools import cache
from typing import Any


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted, self.args


@cache
def _also(theirs: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, theirs), {"__module__": __package__})


def not_fitted(*message: str) -> NotFittedError:
    theirs = sys.modules.get("sklearn.exceptions")
    return (_also(theirs.NotFittedError) if theirs else NotFittedError)(*message)


def warn_of_column_vector() -> None:
    """A column is a clear enough target, so this is only for code that expects the warning."""
    if theirs := sys.modules.get("sklearn.exceptions"):
        message = "A column-vector y was passed when a 1d array was expected; it is read as one"
        warnings.warn(message, theirs.DataConversionWarning, stacklevel=5)
