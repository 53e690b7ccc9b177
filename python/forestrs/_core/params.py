"""Declaring a parameter once: its default, its allowed values and its documentation."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple, Self, cast, dataclass_transform

import numpy as np

from forestrs._input.scalars import is_integer, is_real

LARGEST_COUNT = 2**63 - 1
# Larger numbers are refused, since a Python integer of that size may overflow a float.
_LARGEST_MAGNITUDE = 2**1023
# How similar, from 0 to 1, an unknown parameter's name must be to a known one to suggest that one.
_MIN_NAME_SIMILARITY = 0.8
# Other libraries' names for our parameters, from which an error message suggests the right one.
_NAMES_IN_OTHER_LIBRARIES = {
    "colsample_bynode": "max_features",
    "colsample_bytree": "max_features",
    "eta": "learning_rate",
    "iterations": "n_estimators",
    "max_iter": "n_estimators",
    "max_leaves": "max_leaf_nodes",
    "min_child_samples": "min_samples_leaf",
    "min_data_in_leaf": "min_samples_leaf",
    "mtry": "max_features",
    "num_leaves": "max_leaf_nodes",
    "objective": "loss",
    "reg_lambda": "l2_regularization",
    "seed": "random_state",
}


class Allowed(NamedTuple):
    """The values that a parameter accepts: a description for error messages, and a predicate."""

    description: str
    holds: Callable[[Any], bool]

    def __or__(self, other: Allowed) -> Allowed:
        description = f"{self.description} or {other.description}"
        return Allowed(description, lambda value: self.holds(value) or other.holds(value))


def integer(minimum: int, maximum: int = LARGEST_COUNT) -> Allowed:
    end = "inf)" if maximum == LARGEST_COUNT else f"{maximum}]"
    return Allowed(
        f"an int in the range [{minimum}, {end}",
        lambda v: is_integer(v) and minimum <= v <= maximum,
    )


def number(minimum: float, maximum: float = math.inf, *, ends: str = "[]") -> Allowed:
    """Finite numbers in an interval. `ends` holds its brackets, such as "(]" to exclude
    `minimum`."""

    def holds(value: Any) -> bool:
        if not is_real(value) or not abs(value) < _LARGEST_MAGNITUDE:
            return False
        at_open_end = (ends[0] == "(" and value == minimum) or (ends[1] == ")" and value == maximum)
        return bool(minimum <= float(value) <= maximum and not at_open_end)

    closing = ")" if maximum == math.inf else ends[1]
    return Allowed(f"a number in the range {ends[0]}{minimum:g}, {maximum:g}{closing}", holds)


def one_of(*names: str) -> Allowed:
    return Allowed(" or ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names)


def instance(cls: type | tuple[type, ...], description: str) -> Allowed:
    return Allowed(description, lambda value: isinstance(value, cls))


NONE = instance(type(None), "None")
FLAG = instance((bool, np.bool_), "True or False")
SEQUENCE = Allowed("a list", lambda v: hasattr(v, "__len__") and not isinstance(v, str | dict))
FRACTION = Allowed(
    "a float in the range (0.0, 1.0]",
    lambda v: not is_integer(v) and number(0, 1, ends="(]").holds(v),
)


def check(name: str, value: object, allowed: Allowed) -> None:
    if not allowed.holds(value):
        raise ValueError(f"the {name!r} parameter must be {allowed.description}, but is {value!r}")


def param(*, default: Any, allowed: Allowed, doc: str, kw_only: bool = True) -> Any:
    """Declare a parameter as a dataclass field, with its allowed values and its documentation."""
    metadata = {"allowed": allowed, "doc": doc}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


class Spec(NamedTuple):
    """The allowed values and the documentation of a parameter that several classes declare."""

    allowed: Allowed
    doc: str

    def or_auto(self, doc: str) -> Spec:
        """The same parameter, but also accepting "auto". `doc` is appended to its documentation."""
        return Spec(self.allowed | one_of("auto"), f"{self.doc} {doc}")


def shared(spec: Spec, *, default: Any) -> Any:
    """Declare a parameter from a shared `Spec`, with this class's own default."""
    return param(default=default, allowed=spec.allowed, doc=spec.doc)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def is_from_forestrs(class_or_function: Any) -> bool:
    """Whether a class or function is defined in this package, and not in a user's code."""
    return bool(class_or_function.__module__.startswith("forestrs."))


def _unknown_parameter_message(name: str, owner: Any) -> str:
    from difflib import get_close_matches

    known = sorted(field.name for field in owner._fields())
    close = get_close_matches(
        _NAMES_IN_OTHER_LIBRARIES.get(name, name), known, n=1, cutoff=_MIN_NAME_SIMILARITY
    )
    advice = f"did you mean {close[0]!r}?" if close else f"it takes {known}"
    return f"Invalid parameter {name!r} for {type(owner).__name__}; {advice}"


def _with_name_suggestions(init: Any) -> Any:
    """Wrap a constructor so that an unknown keyword raises an error that suggests the right
    name."""

    @wraps(init)
    def checked(self: Any, *args: Any, **params: Any) -> None:
        for name in params.keys() - self.__dataclass_fields__.keys():
            raise TypeError(_unknown_parameter_message(name, self))
        init(self, *args, **params)

    return checked


@cache
def _constructor_arguments(cls: Any) -> tuple[tuple[str, ...], bool]:
    """The names of a constructor's arguments, and whether it also takes `**kwargs`."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    names = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return tuple(names), any(p.kind == p.VAR_KEYWORD for p in parameters)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(param, shared))
class Params:
    """Subclasses are dataclasses of `param` fields, with scikit-learn's `get_params` protocol."""

    def __init_subclass__(cls) -> None:
        # A base class needs no constructor of its own, and making one slows the import.
        is_public = "._" not in cls.__module__
        is_ours = is_from_forestrs(cls)
        if is_ours:
            cls.__doc__ = cls.__doc__ or cls.__name__
            dataclasses.dataclass(cls, init=is_public, repr=False, eq=False, kw_only=True)
        if is_ours and is_public:
            cls.__init__ = _with_name_suggestions(cls.__init__)  # type: ignore[method-assign]
            lines = (
                f"    {f.name}={f.default!r}\n        {f.metadata['doc']}" for f in cls._fields()
            )
            cls.__doc__ = "\n".join([f"{cls.__doc__}\n\n    Parameters\n    ----------", *lines])

    @classmethod
    @cache
    def _fields(cls) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cast(Any, cls))

    def _declared_params(self) -> dict[str, Any]:
        """The values of the parameters that forestrs declares for this class. Unlike `get_params`,
        this ignores the constructor of a user's subclass."""
        return {field.name: getattr(self, field.name) for field in self._fields()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters by name. `deep` adds the parameters of nested estimators."""
        names, takes_kwargs = _constructor_arguments(cast(Any, type(self)))
        params = (self._declared_params() if takes_kwargs else {}) | {
            n: getattr(self, n) for n in names
        }
        for name in names if deep else ():
            if hasattr(value := params[name], "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters. On a fitted model, only `n_jobs`, `verbose` and `on_unknown` take
        effect before the next fit."""
        known = self._declared_params() | self.get_params(deep=False)
        for name in params:
            if (owner := name.partition("__")[0]) not in known or (
                owner != name and not hasattr(params.get(owner, known[owner]), "set_params")
            ):
                raise ValueError(_unknown_parameter_message(name, self))
        vars(self).update({name: value for name, value in params.items() if name in known})
        for name in params.keys() - known.keys():
            owner, _, rest = name.partition("__")
            getattr(self, owner).set_params(**{rest: params[name]})
        return self

    def _from_params(self, params: dict[str, Any]) -> Self:
        """A new, unfitted instance from a result of `get_params`. This modifies `params`."""
        names, _ = _constructor_arguments(cast(Any, type(self)))
        copy = type(self)(**{name: params.pop(name) for name in names})
        # The remaining parameters reach us through a subclass's **kwargs. They are restored, unless
        # the subclass's constructor has set them itself.
        is_default = {f.name: getattr(copy, f.name) is f.default for f in self._fields()}
        return copy.set_params(**{name: v for name, v in params.items() if is_default[name]})

    def _shallow_copy(self, params: dict[str, Any]) -> Self:
        """A copy in which `params` replaces some attributes. It shares the others, and the fit."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self) | params)
        return copy

    def _native_params(self) -> dict[str, Any]:
        """The declared parameters as the native code takes them, with None in place of "auto"."""
        return {
            name: None if is_auto(value) else value
            for name, value in self._declared_params().items()
        }

    def _check_params(self) -> None:
        for field in self._fields():
            check(field.name, getattr(self, field.name), field.metadata["allowed"])

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in self._fields()}
        defaults |= {
            name: p.default for name, p in inspect.signature(type(self)).parameters.items()
        }
        params = self.get_params(deep=False).items()
        changed = sorted(f"{name}={v!r}" for name, v in params if repr(v) != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"
