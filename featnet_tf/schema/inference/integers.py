"""Distinguishing ids from quantities by their values.

Neighbouring values of a quantity behave alike. Neighbouring ids have nothing in common.
"""

import numpy as np

# Up to this many distinct values, a category loses little even if they are really numbers.
LOW_CARDINALITY = 20


def is_row_number(values: np.ndarray) -> bool:
    """Whether integers that never repeat do so by design, and not as a fine measurement would."""
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        return True
    expected_repeats = len(values) / max(np.median(np.diff(np.sort(values))), 1)
    return bool(expected_repeats > 30 or _is_flat(values))


def classify_integers(values: np.ndarray, labels: np.ndarray) -> tuple[bool, str]:
    """Return whether integers look like ids, and why."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= LOW_CARDINALITY:
        return True, "few distinct integers"
    if np.median(np.abs(values)) >= 2**53:
        return True, "integers too long to be amounts"
    rate = labels.mean()
    rates = np.bincount(codes, labels) / counts
    if _is_trend(values, labels, codes):
        return False, "the positive rate follows the integers' order"
    if _is_jagged(rates, rate * (1 - rate) / counts, counts * min(rate, 1 - rate) >= 3):
        return True, "neighbouring integers differ in positive rate"
    codes_from = distinct[distinct > 0]  # 0 or -1 may stand for none
    if len(codes_from) > LOW_CARDINALITY and np.ptp(codes_from) < codes_from[0] / 100 < 1e6:
        return True, "integers in a narrow band far from 0"
    low, median, high = np.quantile(values, [0.01, 0.5, 0.99])
    if high - median > 4 * (median - low) or median == high:
        return False, "integers with a long tail"
    if _is_jagged(counts, counts, counts >= 5):
        return True, "neighbouring integers differ in frequency"
    if len(distinct) > 200 and counts.mean() >= 3 and low >= 0 and _is_flat(values):
        return True, "many evenly used integers"
    return False, "smoothly spread integers"


def _is_trend(values: np.ndarray, labels: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether a few ranges of the values explain much of what single values explain."""
    bins = np.searchsorted(np.quantile(values, np.linspace(0, 1, 9)[1:-1]), values)

    def compute_excess_chi_square(groups: np.ndarray) -> float:
        counts, sums = np.bincount(groups), np.bincount(groups, labels - labels.mean())
        statistic = (sums**2 / np.maximum(counts, 1)).sum() / max(labels.var(), 1e-12)
        return float(statistic - np.count_nonzero(counts))

    # Random effects of ids give the ranges about the fraction `bins / ids` of their statistic.
    coarse, fine = map(compute_excess_chi_square, (bins, codes))
    id_count = len(values) ** 2 / (np.bincount(codes).astype(float) ** 2).sum()
    return coarse > max(100, fine * max(0.4, 40 / id_count))


def _is_flat(values: np.ndarray) -> bool:
    low, lower, upper, high = np.quantile(values, [0.01, 0.25, 0.75, 0.99])
    return bool(upper - lower > 0.4 * (high - low))  # 0.51 if uniform, 0.29 if normal


def _is_jagged(series: np.ndarray, variances: np.ndarray, reliable: np.ndarray) -> bool:
    """Whether `series` has more peaks and dips than its noise explains."""
    series, variances = series[reliable], variances[reliable]
    steps = np.diff(series) / np.sqrt(variances[1:] + variances[:-1] + 1e-12)
    turns = steps[1:] * steps[:-1] < 0
    sharp = turns & (np.minimum(np.abs(steps[1:]), np.abs(steps[:-1])) > 2.2)
    return bool(sharp.sum() >= max(3, 0.03 * len(sharp)))  # noise alone gives under 0.01
