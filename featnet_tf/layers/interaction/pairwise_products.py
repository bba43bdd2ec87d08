"""The second-order term of a factorization machine."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from featnet_tf.types import Tensor


@keras.saving.register_keras_serializable(package="featnet_tf")
class PairwiseProducts(keras.layers.Layer):
    """Sums `x[i] * x[j]` over all pairs of fields i < j, in linear time: `[B, M, D]` to `[B, D]`.

    Reference: Rendle, Factorization Machines, 2010.

    Examples:
        >>> PairwiseProducts()(keras.ops.ones((1, 4, 2))).numpy().tolist()
        [[6.0, 6.0]]
    """

    def call(self, inputs: Tensor) -> Tensor:
        field_count, width = inputs.shape[1:]
        # A product adds the fields up faster than a sum over the middle axis does.
        adder = ops.convert_to_tensor(np.tile(np.eye(width), (field_count, 1)), self.compute_dtype)
        x = ops.reshape(inputs, (-1, field_count * width))
        return (ops.square(x @ adder) - (x * x) @ adder) / 2

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], input_shape[2])
