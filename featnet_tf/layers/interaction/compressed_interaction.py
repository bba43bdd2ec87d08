"""The compressed interaction network of xDeepFM."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import initializers, ops

from featnet_tf.types import Config, Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import spawn_seeds


@keras.saving.register_keras_serializable(package="featnet_tf")
class CompressedInteraction(keras.layers.Layer):
    """Products of whole fields, one order higher at each level: `[B, M, D]` to `[B, sum(maps)]`.

    With `X[0] = x`, map h of a level is `X[l][h] = sum_ij W[i, j, h] * X[l-1][i] * x[j]`. The
    output is every level's maps, each summed along D.

    Reference: Lian et al., xDeepFM, 2018.

    Args:
        maps: The number of maps at each level.
        seed: Seeds the weight initializers.
    """

    def __init__(self, maps: Sequence[int], seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.maps, self.seed = validation.validate_integers("maps", maps, min_length=1), seed

    def build(self, input_shape: Sequence[int]) -> None:
        field_count, seeds = input_shape[1], spawn_seeds(self.seed)
        self.kernels = [
            self.add_weight(
                name=f"kernel_{level}",
                shape=(before * field_count, after),
                initializer=initializers.GlorotUniform(next(seeds)),
            )
            for level, (before, after) in enumerate(
                zip([field_count, *self.maps], self.maps, strict=False)
            )
        ]

    def call(self, inputs: Tensor) -> Tensor:
        field_count, width = inputs.shape[1:]
        x = first = ops.swapaxes(inputs, 1, 2)  # [B, D, M]
        pooled = []
        for kernel in self.kernels:
            # Summing along D first is D times cheaper. Only a next level needs the whole maps.
            sums = ops.matmul(ops.swapaxes(x, 1, 2), first)  # [B, H, M]
            pooled.append(ops.matmul(ops.reshape(sums, (-1, kernel.shape[0])), kernel))
            if kernel is not self.kernels[-1]:
                left = ops.reshape(x, (-1, x.shape[2], 1))  # [B*D, H, 1]
                products = left * ops.reshape(first, (-1, 1, field_count))  # [B*D, H, M]
                x = ops.matmul(ops.reshape(products, (-1, kernel.shape[0])), kernel)
                x = ops.reshape(x, (-1, width, kernel.shape[1]))  # [B, D, H']
        return ops.concatenate(pooled, axis=1)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], sum(self.maps))

    def get_config(self) -> Config:
        return {**super().get_config(), "maps": self.maps, "seed": self.seed}
