from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "MAX_COLUMNS",
    "MAX_ROWS",
    "VERSION",
    "Bootstrap",
    "Explainer",
    "Grid",
    "Groups",
    "Model",
    "Share",
    "Sorted",
    "bin_edges",
    "count_threads",
    "few_values",
    "find_groups",
    "fit_booster",
    "fit_forest",
    "fit_pruned_tree",
    "fit_tree",
    "force_instruction_set",
    "has_wild_values",
    "instruction_sets",
    "pilot_boosters",
    "pilot_forest",
    "predict_quantiles",
    "shuffle_out_of_bag",
    "squares",
]

_Blocks = Sequence[Any]
_Floats = NDArray[np.float64]
_HoldOut = tuple[NDArray[np.uint32], NDArray[np.uint32]]
_Fields = Mapping[str, Any]
_Watch = Callable[[int], object]

MAX_COLUMNS: int
MAX_ROWS: int
VERSION: str

@final
class Model:
    def __new__(cls, saved: bytes) -> Self: ...
    def __getnewargs__(self) -> tuple[bytes]: ...
    @staticmethod
    def from_bytes(saved: bytes) -> tuple[Model, str]: ...
    def to_bytes(self, description: str, n_jobs: int | None) -> bytes: ...
    def shape(self) -> tuple[list[int | None], int, bool]: ...
    def onnx(self, hard_voting: bool) -> tuple[dict[str, Any], tuple[list[float], str] | None]: ...
    def used_features(self) -> list[bool]: ...
    def __len__(self) -> int: ...
    def joined(self, others: Sequence[Model]) -> Model: ...
    def member(self, index: int) -> Model: ...
    def predict(self, blocks: _Blocks, hard_voting: bool, n_jobs: int | None) -> _Floats: ...
    def predict_records(
        self,
        records: list[Any],
        keys: tuple[Any, ...],
        fields: tuple[Any, ...],
        convert: Callable[[int, Any], float],
        hard_voting: bool,
        n_jobs: int | None,
    ) -> _Floats: ...
    def predict_raw(self, blocks: _Blocks, n_jobs: int | None) -> _Floats: ...
    def finish_raw(self, raw: _Floats) -> _Floats: ...
    def rounds(self, start: int, end: int) -> Model: ...
    @property
    def n_rounds(self) -> int: ...
    def apply(self, blocks: _Blocks, n_jobs: int | None) -> NDArray[np.int64]: ...
    def importances(self, n_jobs: int | None) -> _Floats: ...
    def pruning_path(self, on_error: bool) -> _Floats: ...
    def prune(self, alphas: Sequence[float], on_error: bool) -> list[Model]: ...
    def structure(self) -> dict[str, Any]: ...

@final
class Bootstrap:
    def __new__(cls, weights: _Floats, n_draws: int, seed: int) -> Self: ...
    def copies(self, index: int) -> NDArray[np.uint32]: ...

@final
class Explainer:
    def __new__(cls, model: Model, hard_voting: bool, n_jobs: int | None) -> Self: ...
    def expected(self) -> list[float]: ...
    def shap_values(self, blocks: _Blocks, n_jobs: int | None, watch: _Watch) -> _Floats: ...

@final
class Grid:
    def __new__(cls, n_levels: Sequence[int | None], edges: Sequence[Sequence[float]]) -> Self: ...
    def encode(self, blocks: _Blocks) -> list[bytes]: ...

@final
class Share:
    def __new__(
        cls,
        grid: Grid,
        parts: Iterable[Sequence[bytes]],
        n_rows: int,
        place: tuple[int, int],
        add_up: Callable[[NDArray[np.int64]], NDArray[np.int64]],
    ) -> Self: ...

@final
class Sorted:
    def __new__(cls, data: _Fields, n_jobs: int | None) -> Self: ...

def count_threads(n_jobs: int | None) -> int: ...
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
) -> tuple[Model, tuple[_Floats, _Floats, tuple[float, _Floats] | None] | None]: ...
def fit_booster(
    train: tuple[_Fields, _Floats | None],
    validation: tuple[_Fields, _Floats | None] | NDArray[np.uint32] | None,
    members: Sequence[_Fields],
    start: Model | None,
    n_jobs: int | None,
    watch: _Watch,
) -> tuple[Model, list[float], list[float], list[int]]: ...
def pilot_boosters(
    train: tuple[_Fields, _Floats | None],
    plan: tuple[Sequence[NDArray[np.uint32]], int],
    kinds: Sequence[_Fields],
    start: Model | None,
    n_jobs: int | None,
    watch: _Watch,
) -> list[tuple[int, list[list[float]]]]: ...
def pilot_forest(
    data: _Fields,
    groups: Groups | None,
    options: _Fields,
    tries_leaves: bool,
    n_jobs: int | None,
    watch: _Watch,
) -> tuple[int, int, bool]: ...
def has_wild_values(targets: _Floats) -> bool: ...
def instruction_sets() -> list[str]: ...
def force_instruction_set(name: str) -> None: ...
def squares(model: Model, n_jobs: int | None) -> tuple[float, Model]: ...
def predict_quantiles(
    model: Model, blocks: _Blocks, shares: Sequence[float], n_jobs: int | None, watch: _Watch
) -> _Floats: ...
def shuffle_out_of_bag(
    model: Model,
    data: _Fields,
    draws: tuple[Bootstrap, NDArray[np.uint32]],
    repeats_and_seed: tuple[int, int],
    n_jobs: int | None,
    watch: _Watch,
) -> _Floats: ...
def few_values(part: _Fields, max_bins: int) -> list[list[float] | None]: ...
def bin_edges(
    sample: _Fields, parts: Sequence[Sequence[Sequence[float] | None]], max_bins: int
) -> list[list[float]]: ...

@final
class Groups:
    @property
    def grouping(self) -> str: ...
    def folds(self, n_rows: int, n_folds: int) -> list[_HoldOut]: ...
    def dealt(self, n_folds: int) -> list[_HoldOut]: ...

def find_groups(
    data: _Fields,
    given: tuple[NDArray[np.uint32], int] | None,
    times: Sequence[int],
    seed: int,
    n_jobs: int | None,
    watch: _Watch,
) -> Groups | None: ...
