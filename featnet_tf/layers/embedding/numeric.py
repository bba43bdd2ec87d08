"""Numbers and vectors to fields."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from featnet_tf.layers.embedding.base import AnchorableEmbedding, WeightStore
from featnet_tf.types import Tensor, TensorFunction

MISSING = -1.0
_PIECES = 8


class NumberEmbedding(AnchorableEmbedding):
    """Maps positions in [0, 1] along a learned piecewise-linear curve: `[B, M]` to `[B, M, D]`.

    The position `MISSING` has a vector of its own.
    """

    def __init__(self, columns: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_vectors("kernel", columns, _PIECES + 1)

    def call(self, positions: Tensor) -> Tensor:
        return ops.cast(_interpolate_curves(self.get_vectors(), positions), self.compute_dtype)

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        return partial(
            _interpolate_curves, store.add_array(self.get_vectors().numpy()[list(columns)])
        )

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (*input_shape, self.dim)


class VectorEmbedding(AnchorableEmbedding):
    """Projects one column of standardized vectors: `[B, width]` to `[B, 1, D]`."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_vectors("kernel", width)

    def call(self, vectors: Tensor) -> Tensor:
        return ops.cast(_project(self.get_vectors(), vectors), self.compute_dtype)

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        return partial(_project, store.add_array(self.get_vectors().numpy()))

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], 1, self.dim)


def _interpolate_curves(kernel: Tensor, positions: Tensor) -> Tensor:
    """Sum the kernel's rows, weighted by ramps in [-0.5, 0.5], or return its last if missing."""
    column_count, _, dim = kernel.shape
    # One fused op gives 6 times each ramp in [0, 1], and 6 in the last column if missing.
    slopes, intercepts = (
        np.array([[*[_PIECES] * _PIECES, -1]], "f"),
        np.array([*range(_PIECES), 0], "f"),
    )
    flat = tf.reshape(tf.transpose(positions), [-1, 1])  # [M*B, 1]
    ramps = tf.nn.relu6(tf.nn.bias_add(flat @ (6 * slopes), -6 * intercepts))
    pieces, missing = tf.split(kernel, [_PIECES, 1], axis=1)
    half_sum = tf.reduce_sum(pieces, axis=1, keepdims=True) / 2  # [M, 1, D]
    kernel = tf.concat([pieces, missing + half_sum], axis=1) / 6
    curves = tf.reshape(ramps, [column_count, -1, _PIECES + 1]) @ kernel  # [M, B, D]
    curves = tf.reshape(tf.transpose(curves, [1, 0, 2]), [-1, column_count * dim])
    curves = tf.nn.bias_add(curves, -tf.reshape(half_sum, [-1]))
    return tf.reshape(curves, [-1, column_count, dim])  # [B, M, D]


def _project(kernel: Tensor, vectors: Tensor) -> Tensor:
    # Scaled so that the initial output variance is independent of the vector's length.
    return ops.matmul(vectors, kernel)[:, None] * kernel.shape[0] ** -0.5  # [B, 1, D]
