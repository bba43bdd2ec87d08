"""The interacting layer of AutoInt."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import initializers, ops

from featnet_tf.types import Config, Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import spawn_seeds


@keras.saving.register_keras_serializable(package="featnet_tf")
class FieldAttention(keras.layers.Layer):
    """Lets each field attend to all fields: `[B, M, D]` to `[B, M, heads * head_dim]`.

    A head is `softmax((x Q) (x K)^T) (x V)`, unscaled. The output is `relu(concat(heads) + x R)`.

    Reference: Song et al., AutoInt, 2019.

    Args:
        heads: The number of heads.
        head_dim: The width of each.
        seed: Seeds the weight initializers.
    """

    def __init__(self, heads: int, head_dim: int, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = validation.validate_integer("heads", heads)
        self.head_dim = validation.validate_integer("head_dim", head_dim)
        self.seed = seed

    def build(self, input_shape: Sequence[int]) -> None:
        shape, seeds = (input_shape[2], self.heads * self.head_dim), spawn_seeds(self.seed)
        self.query, self.key, self.value, self.residual = (
            self.add_weight(
                name=name, shape=shape, initializer=initializers.GlorotUniform(next(seeds))
            )
            for name in ("query", "key", "value", "residual")
        )

    def call(self, inputs: Tensor) -> Tensor:
        field_count, width = inputs.shape[1:]
        rows = ops.reshape(inputs, (-1, width))  # [B*M, D]

        def split_heads(kernel: Tensor) -> Tensor:
            projected = ops.reshape(rows @ kernel, (-1, field_count, self.heads, self.head_dim))
            return ops.swapaxes(projected, 1, 2)  # [B, heads, M, head_dim]

        query, key, value = map(split_heads, (self.query, self.key, self.value))
        attention = ops.softmax(query @ ops.swapaxes(key, 2, 3))  # [B, heads, M, M]
        units = self.heads * self.head_dim
        mixed = ops.reshape(ops.swapaxes(attention @ value, 1, 2), (-1, units))  # [B*M, units]
        return ops.reshape(ops.relu(mixed + rows @ self.residual), (-1, field_count, units))

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (*input_shape[:2], self.heads * self.head_dim)

    def get_config(self) -> Config:
        own = {"heads": self.heads, "head_dim": self.head_dim, "seed": self.seed}
        return super().get_config() | own
