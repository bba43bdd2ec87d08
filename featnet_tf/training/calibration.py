"""Fitting a model's `Calibration` layer to labelled rows."""

import numpy as np

from featnet_tf.inference.predictor import Predictor
from featnet_tf.input_pipeline.protocol import EncodedDataset
from featnet_tf.labels import Label, check_both_classes
from featnet_tf.network.model import GraphModel
from featnet_tf.training.glm import fit_glm

_SLOPE_PRIOR = 2.0  # the precision of a Gaussian prior on each slope, centered on the identity
_MIN_SLOPE = 0.01


def calibrate_model(model: GraphModel, dataset: EncodedDataset) -> None:
    """Replace the model's calibration with the one that has the lowest loss on `dataset`."""
    layer, labels = model.graph.calibration, model.schema.labels
    parameters = layer.parameters.numpy().copy()
    layer.reset()
    try:
        rows, scores = Predictor(model, dataset).predict_labelled()
        check_both_classes(labels, rows.class_totals)
        for index in np.flatnonzero(rows.class_totals.all(axis=1)):
            known = rows.labels[:, index] >= 0
            logits = labels[index].compute_logit(scores[known, index].astype(np.float64))
            weights = rows.weights[known] / rows.weights[known].mean(dtype=np.float64)
            parameters[:, index] = _fit_map(
                labels[index], rows.labels[known, index], logits, weights
            )
    finally:
        layer.parameters.assign(parameters)


def _fit_map(
    label: Label, values: np.ndarray, logits: np.ndarray, weights: np.ndarray
) -> tuple[float, float, float]:
    """Return the `parameters` of the most flexible map that is strictly increasing."""
    softplus = np.logaddexp(0, logits)
    bases = [[logits - softplus, softplus]] * label.is_probability + [[logits]]
    for basis in bases:  # beta calibration, and then Platt scaling
        *slopes, intercept = fit_glm(label, values, logits, weights, basis, _SLOPE_PRIOR)
        if min(slopes) + 1 >= _MIN_SLOPE:
            return 1 + slopes[0], slopes[-1] - slopes[0], intercept
    return _MIN_SLOPE, 0, fit_glm(label, values, _MIN_SLOPE * logits, weights, [], 0)[0]
