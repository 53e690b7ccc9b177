"""Reading the groups whose rows must stay on the same side of a hold-out."""

from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from forestrs._input.columns import as_labels
from forestrs._input.frames import prefix_errors, read_vector
from forestrs._input.targets import check_length

# The partitions of a distributed table cannot agree on a numbering of the groups, so each hashes
# them into this many buckets. A collision is harmless: the two groups are held out together.
HASHED_GROUPS = 2**16


def read_groups(data: Any, n_rows: int, is_partition: bool = False) -> NDArray[np.uint32] | None:
    """Each row's group as an integer: an index, or a hash if the rows are one partition of many."""
    if data is None:
        return None
    with prefix_errors("groups"):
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
    # Python's hash is the same for equal numbers of any type and in every process. Its hash of text
    # differs between processes, so a CRC is used.
    text = str(hash(value) if isinstance(value, int | float) else value)
    return crc32(text.encode(errors="replace")) % HASHED_GROUPS
