"""Logit offsets for position bias and negative sampling, in training and validation only."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from featnet_tf.types import Tensor

SERVING_POSITION = 0
_LEARNING_RATE_MULTIPLIER = (
    20.0  # Adam moves a weight by about 0.001 a step, and an offset may have to reach 2 or 3
)


class LogitOffset(keras.layers.Layer):
    """Maps probabilities, `[B, L]`, and position ids, `[B, 1]`, to the logged probabilities.

    The odds are divided by the sampling rate, and multiplied by a learned position bias.
    A row at `SERVING_POSITION` keeps its probability. Id 1 is unknown, and 2 the reference.

    Args:
        position_count: The number of known positions, or 0 if the log has none.
        labels: L.
    """

    def __init__(
        self, position_count: int, labels: int, sampling_rate: float, **kwargs: Any
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self._sampling_offset, self._has_positions = -math.log(sampling_rate), bool(position_count)
        if position_count:
            self.offsets = self.add_weight((1 + position_count, labels), "zeros", name="offsets")

    def call(self, probabilities: Tensor, position_ids: Tensor) -> Tensor:
        offsets = self._sampling_offset
        if self._has_positions:
            table = _LEARNING_RATE_MULTIPLIER * (self.offsets - self.offsets[1])
            offsets += ops.take(table, ops.maximum(position_ids[:, 0] - 1, 0), axis=0)  # [B, L]
        odds = probabilities * ops.exp(offsets)
        return ops.where(
            position_ids == SERVING_POSITION, probabilities, odds / (odds + (1 - probabilities))
        )

    def compute_output_shape(self, probabilities_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(probabilities_shape)


LogitOffset.__name__ = "LoggedOdds"  # Keras stores a layer's weights under its class name
