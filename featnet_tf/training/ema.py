"""An exponential moving average of the weights. It is independent of the compiled optimizer."""

import zlib
from collections.abc import Collection, Sequence

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.network import defaults
from featnet_tf.types import Tensor

_WARMUP_WINDOW = 9  # early on, the average spans about a tenth of the steps so far


def compute_ema_decay(start: Tensor, stop: Tensor) -> Tensor:
    """Return the product of the decay factors of the steps in `[start, stop)`."""
    start, stop = (tf.cast(step, tf.float32) for step in (start, stop))
    warmup = 1.0
    for offset in range(_WARMUP_WINDOW):  # the product of each step's t / (t + _WARMUP_WINDOW)
        warmup *= (start + offset) / (stop + offset)
    return tf.minimum(warmup, defaults.EMA_DECAY ** (stop - start))


class WeightAverage:
    """A moving average of `weights` that can be swapped with them.

    Args:
        momentum: A constant decay in place of the default schedule, as `ema_momentum` in Keras.

    Attributes:
        steps: The number of steps that have been averaged.
        is_in_model: Whether the model holds the average, and this object the trained weights.
    """

    def __init__(self, weights: Sequence[keras.Variable], momentum: float | None = None) -> None:
        self._pairs = {
            id(weight): (weight.value, tf.Variable(weight.value, trainable=False))
            for weight in weights
        }
        self._momentum, self._checksums = momentum, dict[int, int]()
        self.steps = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.is_in_model = False

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.steps, *(average for _, average in self._pairs.values())]

    def get_average(self, weight: keras.Variable) -> tf.Variable:
        """Return the variable that holds the average of `weight`."""
        return self._pairs[id(weight)][1]

    def reset(self) -> None:
        """Discard the average: the next step replaces it."""
        self.steps.assign(0)
        self.is_in_model, self._checksums = False, {}

    def update(self, exclude: Collection[keras.Variable]) -> None:
        """Add the current weights to the average, except those in `exclude`."""
        if self._momentum is None:
            rate = 1 - compute_ema_decay(self.steps, self.steps + 1)
        else:
            rate = tf.where(self.steps == 0, 1.0, 1 - self._momentum)
        excluded = set(map(id, exclude))
        for key, (weight, average) in self._pairs.items():
            if key not in excluded:
                average.assign_add(tf.cast(rate, weight.dtype) * (weight - average))
        self.steps.assign_add(1)

    def swap(self) -> None:
        """Swap with the model's weights. A weight that a callback changed keeps its new value."""
        for key, (weight, other) in self._pairs.items():
            value = weight.read_value()
            if key not in self._checksums or self._checksums[key] == _compute_checksum(weight):
                weight.assign(other.read_value())
            other.assign(value)
        self.is_in_model, self._checksums = not self.is_in_model, {}

    def record_checksums(self) -> None:
        """Record the model's weights, so that `swap` can detect a callback's changes."""
        self._checksums = {key: _compute_checksum(x) for key, (x, _) in self._pairs.items()}


def _compute_checksum(variable: tf.Variable) -> int:
    return zlib.crc32(np.ascontiguousarray(variable.read_value()).data)
