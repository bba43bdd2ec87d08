"""The default optimizer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from featnet_tf.types import Tensor
from featnet_tf.utils import keras_compat


@keras.saving.register_keras_serializable(package="featnet_tf")
class Adam(keras.optimizers.Adam):
    """Keras's Adam with a fused update, and the same arguments.

    With it, `fit` updates only the rows of a large embedding table that are in the batch.
    """

    _get_scalars: Callable[[], dict[str, Tensor]] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether clipping, weight decay, accumulation, AMSGrad and EMA are all disabled."""
        clipping = (self.clipnorm, self.clipvalue, self.global_clipnorm)
        extras = (self.amsgrad, self.use_ema, self.weight_decay, self.gradient_accumulation_steps)
        return not any((*clipping, *extras, self.loss_scale_factor))

    def compute_corrected_rate(self, learning_rate: Tensor) -> Tensor:
        """Return the next step's learning rate with Adam's bias correction."""
        step = tf.cast(self.iterations + 1, tf.float32)
        correction = tf.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        return tf.cast(learning_rate, tf.float32) * correction

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        # Tracing the scalars for each variable would add a fifth to the ops of a step.
        self._get_scalars = functools.cache(lambda: self._compute_scalars(self.learning_rate))
        try:
            super().apply(grads, trainable_variables)
        finally:
            self._get_scalars = None

    def _compute_scalars(self, learning_rate: Tensor) -> dict[str, Tensor]:
        zero = tf.constant(0.0)  # `lr` includes the bias correction
        constants = {"beta1": self.beta_1, "beta2": self.beta_2, "epsilon": self.epsilon}
        return {
            "lr": self.compute_corrected_rate(learning_rate),
            "beta1_power": zero,
            "beta2_power": zero,
            **{name: tf.constant(value, tf.float32) for name, value in constants.items()},
        }

    def update_step(self, gradient: Tensor, variable: tf.Variable, learning_rate: Tensor) -> None:
        if self.amsgrad or variable.dtype != tf.float32:
            super().update_step(tf.convert_to_tensor(gradient), variable, learning_rate)
            return
        means, squares = keras_compat.get_adam_moments(self, variable)
        scalars = self._get_scalars() if self._get_scalars else self._compute_scalars(learning_rate)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle, m=means.handle, v=squares.handle, grad=gradient, **scalars
        )
