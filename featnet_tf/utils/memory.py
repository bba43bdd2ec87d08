"""Rejecting a model that exceeds the machine's memory."""

import psutil

from featnet_tf.exceptions import ArgumentError

# The weights, Adam's two moments, the moving average, the best epoch, and one temporary copy.
COPIES_IN_TRAINING = 6


def check_available_memory(weight_count: int, copy_count: int, description: str, hint: str) -> None:
    """Raise if `copy_count` copies of `weight_count` float32 values exceed physical memory."""
    size, total = 4 * weight_count / 2**30, psutil.virtual_memory().total / 2**30
    if size * copy_count > total:
        raise ArgumentError(
            f"This model has {description}: {size:,.1f} GiB, which need about "
            f"{size * copy_count:,.1f} GiB in use. This machine has {total:,.1f} GiB. {hint}"
        )
