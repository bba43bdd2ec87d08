"""The compiled loss and metrics, computed from predictions."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.metrics.exact import iterate_blocks
from featnet_tf.types import Tensor


def flatten_labels(
    labels: Tensor, scores: Tensor, weights: Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Reshape `[B, L]` to `[B*L, 1]`, with weight 0 for a missing label."""
    labels = tf.cast(labels, tf.float32)
    weights = 1.0 if weights is None else tf.reshape(tf.cast(weights, tf.float32), [-1, 1])
    weights = tf.reshape(weights * tf.cast(labels >= 0, tf.float32), [-1])
    return tf.reshape(tf.nn.relu(labels), [-1, 1]), tf.reshape(scores, [-1, 1]), weights


def compute_compiled_metrics(
    model: keras.Model, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Return the metrics by name, and `loss`. The first call makes the metrics' variables."""

    def iterate_parts() -> Iterator[tuple[tf.Tensor, ...]]:
        for block in iterate_blocks(len(labels)):
            arrays = (labels[block].astype(np.float32), scores[block], weights[block])
            yield tuple(map(tf.constant, arrays))

    with model.distribute_strategy.scope():
        unit = float(weights.mean(dtype=np.float64))  # as in training
        losses = (
            float(model.compute_loss(None, y, scored, own / unit, training=False)) * len(y)
            for y, scored, own in iterate_parts()
        )
        loss = sum(losses) / len(labels)
        # Under a strategy only a replica may change a metric's variables, so none is changed.
        with keras.StatelessScope():
            model.reset_metrics()
            *_, logs = (model.compute_metrics(None, *part) for part in iterate_parts())
    # Keras divides a loss among the replicas.
    return logs | {"loss": loss * model.distribute_strategy.num_replicas_in_sync}
