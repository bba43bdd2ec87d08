"""Weighting the members of an ensemble on validation rows."""

import numpy as np

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.labels import Label
from featnet_tf.network.model import GraphModel
from featnet_tf.training.glm import fit_glm

_PRIOR_PRECISION = 8.0  # toward equal weights: it matters only with few positives
_MIN_TOTAL_WEIGHT = 0.1  # keeps the ranking, where validation prefers a constant
_BATCH_SIZE = 4096


def reset_mixture(model: GraphModel) -> None:
    """Give the members equal weights, unless validation has weighted them before."""
    if (mixture := model.graph.mixture) and not model.optimizer.iterations.numpy():
        shape = mixture.coefficients.shape
        mixture.coefficients.assign(np.full(shape, 1 / shape[0]))


def fit_mixture(model: GraphModel, rows: InMemoryDataset) -> None:
    """Set each label's weights to the non-negative ones that have the lowest loss on `rows`."""
    if (mixture := model.graph.mixture) is None:
        return
    batches = (model.predict_members(x.inputs) for x in rows.iterate_batches(_BATCH_SIZE))
    scores = np.concatenate(list(batches), axis=1)  # [members, N, L]
    coefficients = mixture.coefficients.numpy().copy()
    for index, label in enumerate(model.schema.labels):
        weights = (rows.labels[:, index] >= 0) * rows.weights
        if weights.any() and np.isfinite(scores).all():
            arrays = rows.labels[:, index], scores[:, :, index], weights / weights.mean()
            coefficients[:, index] = _fit_weights(label, *arrays)
    mixture.coefficients.assign(coefficients)


def _fit_weights(
    label: Label, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Regress on the members' logits. The intercept absorbs a change of the base rate."""
    logits = label.compute_logit(scores.astype(np.float64))  # [members, N]
    coefficients = np.full(len(logits), 1 / len(logits))
    is_active = np.ones(len(logits), bool)
    while True:
        active = logits[is_active]
        slopes = fit_glm(
            label, labels, active.sum(axis=0) / len(logits), weights, list(active), _PRIOR_PRECISION
        )
        coefficients[is_active] = 1 / len(logits) + slopes[:-1]
        if coefficients.min() >= 0 or is_active.sum() == 1:
            break
        is_active[coefficients.argmin()] = False
        coefficients *= is_active
    coefficients = np.maximum(coefficients, 1e-9 * is_active)
    return coefficients * max(1, _MIN_TOTAL_WEIGHT / coefficients.sum())
