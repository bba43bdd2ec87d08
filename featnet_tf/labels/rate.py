"""Rate labels: the fraction of an aggregated row's impressions that were positive."""

from dataclasses import dataclass

import numpy as np

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.labels.binary import BinaryLabel
from featnet_tf.types import Logs


@dataclass(frozen=True)
class RateLabel(BinaryLabel):
    """A label in [0, 1]. With impressions as weights, it is equivalent to the expanded rows."""

    task = "rate"

    def read(
        self, cells: ArrowColumn, negative_values: dict[str, float] | None = None
    ) -> np.ndarray:
        return self.read_numbers(cells, 1, "a rate from 0 to 1")

    def compute_metrics(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Logs:
        return super().compute_metrics(*expand_rates(labels, scores, weights))


def expand_rates(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Replace each row that has a fractional label with a weighted positive and a negative."""
    if not (is_split := (labels > 0) & (labels < 1)).any():
        return labels, scores, weights
    rates = labels.astype(np.float64)
    return (
        np.append(np.ceil(labels), np.zeros(is_split.sum(), labels.dtype)),
        np.append(scores, scores[is_split]),
        np.append(weights * np.where(is_split, rates, 1), (weights * (1 - rates))[is_split]),
    )
