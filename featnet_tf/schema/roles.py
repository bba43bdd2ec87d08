"""Reading the sample weight column and the time column."""

import numpy as np

from featnet_tf.columns import Column, Timestamp
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.timestamps import read_times
from featnet_tf.exceptions import DataError


def read_weights(cells: ArrowColumn) -> np.ndarray:
    """Return sample weights, `[N]`."""
    weights, _ = cells.to_scalars().parse_numbers()
    bad = ~((weights >= 0) & (weights <= np.finfo(np.float32).max))
    if bad.any():
        raise DataError(
            f"`{cells.name}` has {cells.describe(bad)}. Weights must be finite and not negative."
        )
    return weights.astype(np.float32)


def read_order(cells: ArrowColumn, column: Column) -> np.ndarray:
    """Return numbers that increase with time, from timestamps or a count such as of days."""
    if isinstance(column, Timestamp):
        return read_times(cells, column.layout)
    numbers, others = cells.to_scalars().parse_numbers()
    return read_times(cells, None) if others.any() else numbers
