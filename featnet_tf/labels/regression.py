"""Regression labels: non-negative values in any unit, such as revenue or watch time."""

from dataclasses import dataclass

import numpy as np

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.labels.base import Label
from featnet_tf.types import Logs


@dataclass(frozen=True)
class RegressionLabel(Label):
    """A label whose mean is predicted with a log link and the Poisson deviance.

    That loss is minimized by the mean whatever the distribution, so predictions are unbiased.
    `dispersion` is the variance over the mean, which makes the loss independent of the unit.
    """

    task, activation, is_probability = "regression", "exponential", False

    def read(
        self, cells: ArrowColumn, negative_values: dict[str, float] | None = None
    ) -> np.ndarray:
        return self.read_numbers(cells, 1e30, "a number from 0 to 1e30")

    def compute_logit(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(mean, 1e-30))

    def compute_mean(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(logits)

    def compute_variance(self, means: np.ndarray) -> np.ndarray:
        return means

    def compute_losses(self, labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
        deviance = labels * (self.compute_logit(labels) - logits - 1) + np.exp(logits)
        return deviance / self.dispersion

    def compute_metrics(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Logs:
        labels, scores = labels.astype(np.float64), scores.astype(np.float64)
        losses = self.compute_losses(labels, self.compute_logit(scores))
        return {
            "rmse": float(np.average((scores - labels) ** 2, weights=weights) ** 0.5),
            "logloss": float(np.average(losses, weights=weights)),
        }


def compute_dispersion(values: np.ndarray) -> float:
    """Return the variance of the known `values` over their mean, and 1 if they are constant."""
    known = values[values >= 0].astype(np.float64)
    return float(known.var() / known.mean()) if known.size and known.var() else 1.0
