"""Fitting a generalized linear model of a few features."""

from collections.abc import Sequence

import numpy as np

from featnet_tf.labels import Label

_MAX_NEWTON_STEPS, _TOLERANCE = 30, 1e-5


def fit_glm(
    label: Label,
    values: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    basis: Sequence[np.ndarray],
    precision: float,
) -> np.ndarray:
    """Return the slope of each of `basis`, and then the intercept, by Newton's method.

    Args:
        offsets: A term of each row's logit that has the fixed slope 1.
        precision: Of a Gaussian prior on each slope, centered on 0.
    """
    features = np.stack([*basis, np.ones(len(values))])  # [P, N]
    prior = np.diag([precision * label.dispersion] * len(basis) + [1e-30])
    coefficients = np.zeros(len(prior))
    for _ in range(_MAX_NEWTON_STEPS):
        means = label.compute_mean(offsets + coefficients @ features)
        gradient = features @ (weights * (means - values)) + prior @ coefficients
        hessian = features * (weights * label.compute_variance(means)) @ features.T + prior
        step = np.linalg.solve(hessian, gradient)
        coefficients -= step / max(1, size := np.abs(step).max())
        if size < _TOLERANCE:
            break
    return coefficients
