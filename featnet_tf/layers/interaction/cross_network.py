"""The cross network of DCN-V2."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import keras
from keras import initializers, ops

from featnet_tf.types import Config, Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.seeding import spawn_seeds


@keras.saving.register_keras_serializable(package="featnet_tf")
class CrossNetwork(keras.layers.Layer):
    """Repeats `x = x + x0 * (x @ W + b)` from `x = x0`. It keeps the shape, `[B, Z]`.

    Reference: Wang et al., DCN V2, 2021.

    Args:
        depth: The number of crosses.
        rank: W is the product of two matrices of this rank, where that makes it smaller.
        seed: Seeds the weight initializers.
        decay: The per-step weight decay of each W, under any optimizer.

    Attributes:
        crosses: For each cross, the one or two factors of W, and then b.
    """

    def __init__(
        self,
        depth: int,
        rank: int | None = None,
        seed: int | None = None,
        decay: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.depth = validation.validate_integer("depth", depth)
        self.rank = None if rank is None else validation.validate_integer("rank", rank)
        self.seed = seed
        self.decay = validation.validate_range("decay", decay, 0, 1)
        self.input_spec = keras.InputSpec(ndim=2)

    def build(self, input_shape: Sequence[int]) -> None:
        width, seeds = input_shape[1], spawn_seeds(self.seed)
        sizes = (width, self.rank, width) if self.rank and 2 * self.rank < width else (width, width)
        shrink = _WeightDecay(1 - self.decay) if self.decay else None

        def create_weights(level: int) -> list[keras.Variable]:
            factors = [
                self.add_weight(
                    shape,
                    initializers.GlorotUniform(next(seeds)),
                    constraint=shrink,
                    name=f"W{level}_{i}",
                )
                for i, shape in enumerate(pairwise(sizes))
            ]
            return [*factors, self.add_weight((width,), "zeros", name=f"b{level}")]

        self.crosses = [create_weights(level) for level in range(self.depth)]

    def call(self, inputs: Tensor) -> Tensor:
        return apply_crosses(inputs, self.crosses)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(input_shape)

    def get_config(self) -> Config:
        own = {"depth": self.depth, "rank": self.rank, "seed": self.seed, "decay": self.decay}
        return super().get_config() | own


class _WeightDecay(keras.constraints.Constraint):
    def __init__(self, factor: float) -> None:
        self._factor = factor

    def __call__(self, weight: Tensor) -> Tensor:
        return weight * self._factor


def apply_crosses(first: Tensor, crosses: Sequence[Sequence[Any]]) -> Tensor:
    """Run the network with these weights, laid out as in `CrossNetwork.crosses`."""
    x = first
    for *factors, bias in crosses:
        x = x + first * (reduce(ops.matmul, factors, x) + bias)  # [B, Z]
    return x
