"""The default loss of a model that has a regression label."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.schema import Schema
from featnet_tf.types import Config, Tensor


@keras.saving.register_keras_serializable(package="featnet_tf")
class Deviance(keras.losses.Loss):
    """The scaled Poisson deviance of each regression label, and the cross-entropy of the others.

    Args:
        dispersions: The divisor of each label's deviance, or 0 for a probability.
    """

    def __init__(self, dispersions: Sequence[float]) -> None:
        super().__init__(dtype="float32")
        self.dispersions = list(dispersions)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        dispersions = np.array(self.dispersions, np.float32)
        y, mean = (tf.reshape(x, [-1, len(dispersions)]) for x in (y_true, y_pred))  # [B, L]
        log_mean = tf.math.log(tf.maximum(mean, 1e-30))
        deviance = tf.math.xlogy(y, y) - y * (log_mean + 1) + mean
        entropy = -y * log_mean - (1 - y) * tf.math.log(tf.maximum(1 - mean, 1e-7))
        is_regression = dispersions > 0
        scaled = deviance / np.where(is_regression, dispersions, 1)
        return tf.reshape(tf.where(is_regression, scaled, entropy), [-1])  # [B*L]

    def get_config(self) -> Config:
        return {"dispersions": self.dispersions}


def create_default_loss(schema: Schema) -> str | Deviance:
    """Return the negative log-likelihood of the schema's labels."""
    dispersions = [0 if x.is_probability else x.dispersion for x in schema.labels]
    return Deviance(dispersions) if any(dispersions) else "binary_crossentropy"


def is_likelihood_loss(loss: object) -> bool:
    """Return whether the mean prediction equals the mean label at the optimum of `loss`."""
    if isinstance(loss, keras.losses.BinaryCrossentropy):
        return type(loss) is keras.losses.BinaryCrossentropy and not loss.label_smoothing
    names = ("binary_crossentropy", "bce", keras.losses.binary_crossentropy)
    return isinstance(loss, Deviance) or loss in names
