"""Random splits of a table into training, validation and test rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from featnet_tf.data.frames import to_frame
from featnet_tf.exceptions import ArgumentError


def split_table(
    table: pd.DataFrame, shares: Sequence[float] = (8, 1, 1), *, seed: int | None = 0
) -> list[pd.DataFrame]:
    """Split the rows at random into parts whose sizes are proportional to `shares`.

    Examples:
        >>> [len(part) for part in split_table(pd.DataFrame({"x": range(50)}))]
        [40, 5, 5]
    """
    if not len(shares) or not all(0 < fraction < np.inf for fraction in shares):
        raise ArgumentError(f"`shares` must be positive numbers. Received {shares!r}.")
    frame = to_frame(table)
    cuts = np.round(np.cumsum(shares)[:-1] / sum(shares) * len(frame)).astype(int)
    order = np.random.default_rng(seed).permutation(len(frame))
    return [frame.iloc[np.sort(rows)] for rows in np.split(order, cuts)]
