"""Dropout that draws B + H random numbers, and not B * H."""

import keras
import tensorflow as tf

from featnet_tf.types import Tensor
from featnet_tf.utils import distribute


class Dropout(keras.layers.Dropout):
    """Keras's layer for `[B, H]`. A `.keras` file knows it by its class's name, which must stay."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        is_kept = draw_keep_mask(inputs, self.rate, self.seed_generator)
        return inputs * (tf.cast(is_kept, inputs.dtype) * (1 / (1 - self.rate)))


def draw_keep_mask(like: tf.Tensor, rate: float, seed: keras.random.SeedGenerator) -> tf.Tensor:
    """Return a mask, `[B, H]`, that is False with probability `rate`.

    Each element hashes the overflowing product of a random row and a random column integer.
    """
    rows, columns = keras.ops.shape(like)
    # Odd, so that the product loses no bits.
    of_rows = 2 * tf.cast(distribute.draw_row_noise(rows, seed) * 2**30, tf.int32) + 1
    of_columns = keras.random.randint((columns,), -(2**31), 2**31 - 1, seed=seed)
    return of_rows[:, None] * of_columns >= int(-(2**31) + rate * 2**32)
