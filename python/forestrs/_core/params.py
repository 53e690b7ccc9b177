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
# Other libraries' names for our parameters.
_ELSEWHERE = {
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
    """A set of values, and how to name it in an error."""

    description: str
    holds: Callable[[Any], bool]

    def __or__(self, other: Allowed) -> Allowed:
        description = f"{self.description} or {other.description}"
        return Allowed(description, lambda value: self.holds(value) or other.holds(value))


def integer(least: int, most: int = LARGEST_COUNT) -> Allowed:
    end = "inf)" if most == LARGEST_COUNT else f"{most}]"
    return Allowed(
        f"an int in the range [{least}, {end}", lambda v: is_integer(v) and least <= v <= most
    )


def number(least: float, most: float = math.inf, *, ends: str = "[]") -> Allowed:
    """A finite number in an interval, whose `ends` are written as in mathematics."""

    def holds(value: Any) -> bool:
        if not is_real(value) or not abs(value) < 2**1023:
            return False
        at_open_end = (ends[0] == "(" and value == least) or (ends[1] == ")" and value == most)
        return bool(least <= float(value) <= most and not at_open_end)

    closing = ")" if most == math.inf else ends[1]
    return Allowed(f"a number in the range {ends[0]}{least:g}, {most:g}{closing}", holds)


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
    metadata = {"allowed": allowed, "doc": doc}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


class Spec(NamedTuple):
    """The allowed values and the documentation of a parameter that several classes declare."""

    allowed: Allowed
    doc: str

    def or_auto(self, doc: str) -> Spec:
        """The same parameter, which may also be left to the fit as `doc` tells."""
        return Spec(self.allowed | one_of("auto"), f"{self.doc} {doc}")


def shared(spec: Spec, *, default: Any) -> Any:
    return param(default=default, allowed=spec.allowed, doc=spec.doc)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def is_from_forestrs(class_or_function: Any) -> bool:
    """Whether it is ours, and not that of a user's subclass."""
    return bool(class_or_function.__module__.startswith("forestrs."))


def _unknown(name: str, owner: Any) -> str:
    from difflib import get_close_matches

    known = sorted(field.name for field in owner._fields())
    close = get_close_matches(_ELSEWHERE.get(name, name), known, 1, 0.8)
    advice = f"did you mean {close[0]!r}?" if close else f"it takes {known}"
    return f"Invalid parameter {name!r} for {type(owner).__name__}; {advice}"


def _with_hints(init: Any) -> Any:
    @wraps(init)
    def checked(self: Any, *args: Any, **params: Any) -> None:
        for name in params.keys() - self.__dataclass_fields__.keys():
            raise TypeError(_unknown(name, self))
        init(self, *args, **params)

    return checked


@cache
def _arguments(cls: Any) -> tuple[tuple[str, ...], bool]:
    """The names that a constructor takes, and whether it takes any others."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    names = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return tuple(names), any(p.kind == p.VAR_KEYWORD for p in parameters)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(param, shared))
class Params:
    """Subclasses are dataclasses of `param` fields, with scikit-learn's `get_params` protocol."""

    def __init_subclass__(cls) -> None:
        # A base class needs no constructor of its own, and making one slows the import.
        is_public, is_ours = "._" not in cls.__module__, is_from_forestrs(cls)
        if is_ours:
            cls.__doc__ = cls.__doc__ or cls.__name__
            dataclasses.dataclass(cls, init=is_public, repr=False, eq=False, kw_only=True)
        if is_ours and is_public:
            cls.__init__ = _with_hints(cls.__init__)  # type: ignore[method-assign]
            lines = (
                f"    {f.name}={f.default!r}\n        {f.metadata['doc']}" for f in cls._fields()
            )
            cls.__doc__ = "\n".join([f"{cls.__doc__}\n\n    Parameters\n    ----------", *lines])

    @classmethod
    @cache
    def _fields(cls) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cast(Any, cls))

    def _own_params(self) -> dict[str, Any]:
        """Those of our class, whatever a subclass's constructor takes."""
        return {field.name: getattr(self, field.name) for field in self._fields()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters by name. With `deep`, also those of any estimators."""
        names, takes_others = _arguments(cast(Any, type(self)))
        params = (self._own_params() if takes_others else {}) | {n: getattr(self, n) for n in names}
        for name in names if deep else ():
            if hasattr(value := params[name], "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters. Until its next fit, a fitted model heeds only `n_jobs`, `verbose`
        and `on_unknown`."""
        known = self._own_params() | self.get_params(deep=False)
        for name in params:
            if (owner := name.partition("__")[0]) not in known or (
                owner != name and not hasattr(params.get(owner, known[owner]), "set_params")
            ):
                raise ValueError(_unknown(name, self))
        vars(self).update({name: value for name, value in params.items() if name in known})
        for name in params.keys() - known.keys():
            owner, _, rest = name.partition("__")
            getattr(self, owner).set_params(**{rest: params[name]})
        return self

    def _rebuilt(self, params: dict[str, Any]) -> Self:
        """A new instance from what `get_params` gave."""
        names, _ = _arguments(cast(Any, type(self)))
        copy = type(self)(**{name: params.pop(name) for name in names})
        # The rest went through a subclass's **kwargs, unless its constructor sets them itself.
        is_default = {f.name: getattr(copy, f.name) is f.default for f in self._fields()}
        return copy.set_params(**{name: v for name, v in params.items() if is_default[name]})

    def _with(self, params: dict[str, Any]) -> Self:
        """A copy with other parameters, which shares all else."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self) | params)
        return copy

    def _given_params(self) -> dict[str, Any]:
        """Those of our class, with None for "auto", as the native code takes them."""
        return {
            name: None if is_auto(value) else value for name, value in self._own_params().items()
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
