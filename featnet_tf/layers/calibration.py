"""A monotone map of the logits, which `CTRModel.calibrate` fits."""

from collections.abc import MutableMapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.types import Tensor


class Calibration(keras.layers.Layer):
    """Beta calibration (Kull et al., 2017) of logits `[B, L]`. It starts as the identity.

    Attributes:
        parameters: The slope at low logits, the change of slope, and the intercept, `[3, L]`. It
            is not a Keras weight, so models and checkpoints stored without it load unchanged.
    """

    def __init__(self, label_count: int, name: str | None = None) -> None:
        super().__init__(dtype="float32", name=name)
        self._identity = np.eye(3, 1, dtype=np.float32).repeat(label_count, axis=1)
        self.parameters = tf.Variable(self._identity, trainable=False)

    def reset(self) -> None:
        """Restore the identity."""
        self.parameters.assign(self._identity)

    def call(self, logits: Tensor) -> Tensor:
        return calibrate_logits(logits, self.parameters)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(input_shape)

    def get_config(self) -> dict[str, object]:
        return {"label_count": self._identity.shape[1], "name": self.name}

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        store["parameters"] = self.parameters.numpy()

    def load_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        is_stored = "parameters" in store.keys()  # noqa: SIM118
        self.parameters.assign(np.array(store["parameters"]) if is_stored else self._identity)


def calibrate_logits(logits: Tensor, parameters: Tensor) -> Tensor:
    """Compute `Calibration` with these parameters."""
    slope, slope_change, intercept = tf.unstack(parameters)
    return slope * logits + slope_change * tf.nn.softplus(logits) + intercept
