"""95% confidence intervals for test-set sampling error. All weights must be positive."""

import math

import numpy as np
import pandas as pd

_Z = 1.96


def compute_mean_margin(values: np.ndarray, weights: np.ndarray) -> float:
    """Return half the width of the interval around the weighted mean of `values`."""
    normalized_weights = weights / weights.sum()
    error = np.linalg.norm(normalized_weights * (values - normalized_weights @ values))
    return float(_Z * error / np.sqrt(1 - np.float64(1) / len(values)))


def compute_placements(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, per row, the fraction of the other class that it is correctly ranked against."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def compute_fraction_below(label: int) -> np.ndarray:
        masses = np.bincount(ranks, weights * (labels == label))
        return ((masses.cumsum() - masses / 2) / masses.sum())[ranks]

    return np.where(labels == 1, compute_fraction_below(0), 1 - compute_fraction_below(1))


def compute_auc_margin(labels: np.ndarray, placements: np.ndarray, weights: np.ndarray) -> float:
    """Return DeLong's margin of an AUC from its placements, or of a paired difference."""
    return math.hypot(
        *(compute_mean_margin(placements[labels == x], weights[labels == x]) for x in (0, 1))
    )


def compute_rate_interval(labels: pd.Series, weights: pd.Series) -> tuple[float, float]:
    """Return Wilson's interval for a positive rate. Its width is non-zero at a rate of 0."""
    normalized_weights = weights / weights.sum()
    rate = float(normalized_weights @ labels)
    # The reciprocal of the effective sample size.
    sampling_error = (normalized_weights**2).sum()
    if labels.nunique() > 1:
        sampling_error = ((normalized_weights * (labels - rate)) ** 2).sum() / (rate * (1 - rate))
    correction = _Z**2 * sampling_error
    center = (rate + correction / 2) / (1 + correction)
    margin = np.sqrt(correction * (rate * (1 - rate) + correction / 4)) / (1 + correction)
    return center - margin, center + margin
