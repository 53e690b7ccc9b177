"""Reading the groups whose rows must stay on the same side of a hold-out."""

from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from forestrs._input.columns import as_labels
from forestrs._input.frames import naming, read_vector
from forestrs._input.targets import check_length

# Partitions cannot number their groups alike, so they hash them. Two groups that share a number
# are merely held out together.
HASHED_GROUPS = 2**16


def read_groups(data: Any, n_rows: int, is_partition: bool = False) -> NDArray[np.uint32] | None:
    """A number for each row's group."""
    if data is None:
        return None
    with naming("groups"):
        labels = as_labels(read_vector(data))
        check_length(labels.codes, n_rows)
        numbers = [-1] * len(labels.values)
        for index in labels.used():
            numbers[index] = _hashed(labels.values[index]) if is_partition else index
        groups = labels.recode(numbers)
        if (groups < 0).any():
            raise ValueError(f"row {groups.argmin()} is missing; every row needs a group")
    return groups.astype(np.uint32)


def _hashed(value: Any) -> int:
    # Python hashes equal numbers alike in every process, whatever their type, but not text.
    text = str(hash(value) if isinstance(value, int | float) else value)
    return crc32(text.encode(errors="replace")) % HASHED_GROUPS
