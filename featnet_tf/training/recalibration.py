"""Recalibration of batch normalization and the output bias for the averaged weights."""

from typing import Any

import keras
import numpy as np
from keras.layers import BatchNormalization

from featnet_tf.inference.predictor import Predictor
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import TrainableDataset
from featnet_tf.labels import Label
from featnet_tf.network import defaults
from featnet_tf.network.losses import is_likelihood_loss
from featnet_tf.network.model import GraphModel


class Recalibrator:
    """Sets batch normalization's statistics, and the output's bias, from some training rows.

    The statistics kept during training belong to other weights than the average, and include
    dropout's noise. The bias lags behind in the same way. Both would miscalibrate the scores.
    """

    def __init__(
        self,
        model: GraphModel,
        train: TrainableDataset,
        sample: InMemoryDataset,
        class_weights: np.ndarray | None,
    ) -> None:
        self._model, self._sample = model, sample
        batch_size = defaults.get_max_batch_size(model.graph.max_layer_width)
        self._batches = sample[: defaults.NORMALIZATION_ROWS].split(batch_size)
        self._weights = sample.get_weights(class_weights)
        graph = model.graph
        self._bias = (graph.mixture or graph.network.output_layer).bias
        # A stream's rate is known only if the sample took it all. Another loss has another optimum.
        population = sample if train.stored is None else train.stored
        is_known = train.stored is not None or len(sample) < defaults.CALIBRATION_ROWS
        self._totals = None
        if is_known and graph.network.output_layer.trainable and is_likelihood_loss(model.loss):
            self._totals = population.class_totals * (1 if class_weights is None else class_weights)
        self._unsampled_fraction = 1 - len(sample) / len(population)

        self._norms = [
            layer
            for layer in model.layers
            if isinstance(layer, BatchNormalization) and layer.trainable
        ]

        def call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            return layer(*args, **kwargs | ({"training": True} if layer in self._norms else {}))

        self._measure = keras.models.clone_model(
            keras.Model({key: graph.inputs[key] for key in graph.embeddings}, graph.network.logits),
            clone_function=lambda same: same,
            call_function=call,
        )

    def fit_normalization(self) -> None:
        """Set the moving statistics to those of the sample."""
        moving = [(w, norm.momentum) for norm in self._norms for w in norm.non_trainable_weights]
        for weight, _ in moving:
            weight.assign(keras.ops.zeros_like(weight))
        for batch in self._batches if moving else ():
            self._measure({key: batch.inputs[key] for key in self._model.graph.embeddings})
        for weight, momentum in moving:  # bias correction for the start at zero
            weight.assign(weight / (1 - momentum ** len(self._batches)))

    def fit_bias(self) -> None:
        """Shift the logits so that the mean score of the sample is the training rate."""
        if self._totals is not None:
            scores = (
                Predictor(self._model, self._sample, can_freeze=False).predict().astype(np.float64)
            )  # [N, L]
            self._bias.assign_add(
                [
                    *map(
                        self._compute_shift,
                        self._model.schema.labels,
                        self._totals,
                        self._sample.labels.T,
                        scores.T,
                    )
                ]
            )

    def _compute_shift(
        self, label: Label, totals: np.ndarray, labels: np.ndarray, scores: np.ndarray
    ) -> float:
        """Return what to add to one label's logits, for the mean score to be its rate."""
        weights = self._weights * (labels >= 0)
        if not (totals.all() and weights.any()):
            return 0.0
        rate, normalized_weights = totals[1] / totals.sum(), weights / weights.sum(dtype=np.float64)
        mean = normalized_weights @ scores
        error = np.linalg.norm(normalized_weights * (scores - mean)) * self._unsampled_fraction**0.5
        slope = normalized_weights @ label.compute_variance(scores)
        if not (abs(rate - mean) > 2 * error and slope > 0):  # within the sampling error
            return 0.0
        return float(np.clip((rate - mean) / slope, -1, 1))  # one step of Newton's method
