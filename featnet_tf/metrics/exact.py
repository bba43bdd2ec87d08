"""Exact metrics over all rows. Keras's own AUC is binned, and inaccurate at low positive rates."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd

from featnet_tf.exceptions import DataError

_EPSILON = 1e-7  # as in Keras's cross-entropy
_BLOCK = 1 << 18
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def compute_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the probability that a positive row outscores a negative one, a tie counting half.

    >>> compute_auc(np.array([0, 0, 1, 1]), np.array([0.1, 0.6, 0.6, 0.9]))
    0.875
    """
    if np.isnan(scores).any():
        return float("nan")
    weights = np.broadcast_to(1.0, len(labels)) if weights is None else weights
    is_positive = labels == 1
    negatives, masses = scores[~is_positive], None
    if weights.min() == weights.max():
        negatives.sort()
    else:
        order = negatives.argsort()
        negatives = negatives[order]
        masses = np.append(0, weights[~is_positive][order].cumsum(dtype=np.float64))

    def sum_first_weights(count: Any) -> Any:
        return count if masses is None else masses[count]

    wins = total = 0.0
    for block in iterate_blocks(len(labels)):
        own, mass = scores[block][is_positive[block]], weights[block][is_positive[block]]
        below, up_to = (np.searchsorted(negatives, own, side) for side in _SIDES)
        wins += mass.astype(np.float64) @ (sum_first_weights(below) + sum_first_weights(up_to)) / 2
        total += mass.sum(dtype=np.float64)
    return float(wins / (total * sum_first_weights(len(negatives))))


def iterate_blocks(rows: int) -> Iterator[slice]:
    """Yield slices of rows, which bounds the size of per-row temporaries."""
    return (slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK))


def compute_row_losses(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each row's negative log-likelihood."""
    scores = np.clip(scores.astype(np.float64), _EPSILON, 1 - _EPSILON)
    return -np.log(np.where(labels == 1, scores, 1 - scores))


def compute_logloss(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the mean negative log-likelihood, without any regularization term."""
    weights = np.broadcast_to(1.0, len(labels)) if weights is None else weights
    sums = (
        compute_row_losses(labels[part], scores[part]) @ weights[part]
        for part in iterate_blocks(len(labels))
    )
    return float(sum(sums) / weights.sum(dtype=np.float64))


def compute_group_metrics(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray, k: int
) -> dict[str, float]:
    """Return how well rows are ranked within their groups. A group of -1 is none.

    `group_auc` averages the groups that have both classes, each weighted by its rows' weights.
    `ndcg` is the plain mean over the groups that have a positive. Tied rows share their ranks.
    """
    rows = pd.DataFrame(
        {
            "group": groups,
            "rank": -scores,
            "rows": 1,
            "hits": labels.astype(np.float64),
            "positive": weights * labels.astype(np.float64),
            "negative": weights * (1 - labels.astype(np.float64)),
        }
    )[(groups >= 0) & (weights > 0)]
    ties = rows.groupby(["group", "rank"], dropna=False).sum()  # a group's best score first
    so_far, totals = ties.groupby("group").cumsum(), ties.groupby("group").sum()
    pairs = totals.positive * totals.negative
    if not pairs.any():
        raise DataError("No group has both a positive and a negative row. Use a coarser `group`.")
    if np.isnan(scores).any():
        return {"group_auc": float("nan"), "ndcg": float("nan")}

    wins = (ties.negative * (so_far.positive - ties.positive / 2)).groupby("group").sum()
    sizes = totals.positive + totals.negative
    auc = np.average((wins / pairs)[pairs > 0], weights=sizes[pairs > 0])

    k = min(k, len(rows))
    gain_up_to = np.cumsum(np.append(0, 1 / np.log2(np.arange(k) + 2)))  # [k + 1]

    def sum_first_gains(indices: pd.Series) -> np.ndarray:
        return gain_up_to[np.minimum(indices.to_numpy(int), k)]

    shared = sum_first_gains(so_far.rows) - sum_first_gains(so_far.rows - ties.rows)
    gains = (shared * ties.hits / ties.rows).groupby("group").sum()[totals.hits > 0]
    ndcg = (gains / sum_first_gains(totals.hits[totals.hits > 0])).mean()
    return {"group_auc": float(auc), "ndcg": float(ndcg)}
