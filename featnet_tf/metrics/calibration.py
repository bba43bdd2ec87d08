"""Calibration metrics: how well scores can be read as means."""

import numpy as np

from featnet_tf.metrics.exact import iterate_blocks
from featnet_tf.types import Logs

NAMES = ("calibration_ratio", "ece", "normalized_entropy")

_BIN_COUNT, _EDGE_SAMPLE_SIZE = 10, 100_000


def compute_calibration_metrics(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, logloss: float | None
) -> Logs:
    """Return those of `NAMES` that are defined. `ece` has ten bins of equal row count.

    Args:
        logloss: The cross-entropy of `scores`, or None if they are not probabilities.

    >>> logs = compute_calibration_metrics(np.array([0, 1]), np.full(2, 0.75), np.ones(2), None)
    >>> logs["calibration_ratio"], logs["ece"]
    (1.5, 0.25)
    """
    quantiles = np.arange(1, _BIN_COUNT) / _BIN_COUNT
    edges = np.quantile(scores[:: 1 + len(scores) // _EDGE_SAMPLE_SIZE], quantiles)
    sums = np.zeros((2, _BIN_COUNT))
    for block in iterate_blocks(len(labels)):
        bins = np.searchsorted(edges, scores[block])
        sums += [np.bincount(bins, weights[block] * x[block], _BIN_COUNT) for x in (scores, labels)]
    predicted, observed = sums / weights.sum(dtype=np.float64)
    mean = observed.sum()
    logs = {"calibration_ratio": float(predicted.sum() / mean)} if mean else {}
    logs["ece"] = float(np.abs(predicted - observed).sum())
    if logloss is not None and 0 < mean < 1:
        entropy = -mean * np.log(mean) - (1 - mean) * np.log1p(-mean)
        logs["normalized_entropy"] = float(logloss / entropy)
    return logs


def drop_calibration_metrics(logs: Logs) -> Logs:
    """Return `logs` without any label's calibration metrics."""
    suffixes = tuple(f"_{name}" for name in NAMES)
    return {name: x for name, x in logs.items() if not f"_{name}".endswith(suffixes)}
