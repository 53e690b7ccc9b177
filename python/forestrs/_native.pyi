from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "VERSION",
    "Model",
    "fit_forest",
    "fit_pruned_tree",
    "fit_tree",
    "force_instruction_set",
    "instruction_sets",
]

_Blocks = Sequence[NDArray[Any]]
_Floats = NDArray[np.float64]
_Fields = Mapping[str, Any]
_Watch = Callable[[int], object]

VERSION: str

@final
class Model:
    def __new__(cls, saved: bytes) -> Self: ...
    def __getnewargs__(self) -> tuple[bytes]: ...
    def __len__(self) -> int: ...
    def member(self, index: int) -> Model: ...
    def predict(self, blocks: _Blocks, hard_voting: bool, n_jobs: int | None) -> _Floats: ...
    def apply(self, blocks: _Blocks, n_jobs: int | None) -> NDArray[np.int64]: ...
    def importances(self, n_jobs: int | None) -> _Floats: ...
    def pruning_path(self, on_error: bool) -> _Floats: ...
    def prune(self, alpha: float, on_error: bool) -> Model: ...
    def structure(self) -> dict[str, Any]: ...

def fit_tree(data: _Fields, options: _Fields, n_jobs: int | None, watch: _Watch) -> Model: ...
def fit_pruned_tree(
    data: _Fields,
    options: _Fields,
    folds: Sequence[tuple[NDArray[np.uint32], NDArray[np.uint32]]],
    one_standard_error: bool,
    n_jobs: int | None,
    watch: _Watch,
) -> tuple[Model, int, _Floats]: ...
def fit_forest(
    data: _Fields, options: _Fields, n_jobs: int | None, watch: _Watch
) -> tuple[Model, tuple[_Floats, _Floats] | None]: ...
def instruction_sets() -> list[str]: ...
def force_instruction_set(name: str) -> None: ...
