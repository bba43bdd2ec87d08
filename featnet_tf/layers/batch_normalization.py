"""Batch normalization over the rows of all replicas, with a hand-written gradient."""

import keras
import tensorflow as tf

from featnet_tf.types import Tensor
from featnet_tf.utils import distribute


class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's layer for `[B, H]`, with a custom gradient that halves its cost on a CPU.

    A `.keras` file finds a layer's weights by the name of its class, so the name must stay.
    """

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.trainable):
            return super().call(inputs, training=False)
        x = tf.cast(inputs, tf.float32)
        rows = distribute.all_reduce_sum(tf.cast(tf.shape(x)[0], tf.float32))
        mean = distribute.all_reduce_sum(_sum_columns(tf.stop_gradient(x))) / rows
        centered = tf.nn.bias_add(tf.stop_gradient(x), -mean)  # [B, H]
        variance = distribute.all_reduce_sum(_sum_columns(centered * centered)) / rows
        for moving, now in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + now * (1 - self.momentum))
        scale = tf.math.rsqrt(variance + self.epsilon)  # [H]

        @tf.custom_gradient
        def normalize(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> Tensor:
            gain = gamma * scale

            def compute_gradients(upstream: tf.Tensor) -> Tensor:
                beta_gradient, gamma_gradient = (
                    _sum_columns(upstream),
                    _sum_columns(upstream * centered) * scale,
                )
                shift, slope = tf.unstack(
                    distribute.all_reduce_sum(tf.stack([beta_gradient, gamma_gradient])) / -rows
                )
                explained = tf.nn.bias_add(centered * (slope * scale), shift)  # [B, H]
                return (explained + upstream) * gain, gamma_gradient, beta_gradient

            return tf.nn.bias_add(centered * gain, beta), compute_gradients

        outputs = normalize(x, *map(tf.convert_to_tensor, (self.gamma, self.beta)))
        return tf.cast(outputs, self.compute_dtype)


def _sum_columns(x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=x)  # several times as fast as `reduce_sum`
