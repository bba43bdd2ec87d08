"""Combining the members of an ensemble."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.types import Tensor


class Mixture(keras.layers.Layer):
    """A weighted sum of the members' logits and of a constant, each `[B, L]`.

    Args:
        member_count: The number of members. Only the first has weight until `fit` sets them.
        prior_logits: The constant, which takes the weight that the members do not.
    """

    def __init__(
        self, member_count: int, prior_logits: Sequence[float], name: str | None = None
    ) -> None:
        super().__init__(dtype="float32", name=name)
        self.prior_logits = np.array(prior_logits, np.float32)
        initial = np.eye(member_count, 1) * np.ones(len(prior_logits))  # [members, L]
        self.coefficients, self.bias = (
            self.add_weight(x.shape, keras.initializers.Constant(x), trainable=False, name=name)
            for name, x in (("coefficients", initial), ("bias", self.prior_logits))
        )

    def call(self, logits: Sequence[Tensor]) -> Tensor:
        return mix_logits(logits, self.prior_logits, self.coefficients.value, self.bias.value)

    def compute_output_shape(self, input_shape: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[0]

    def get_config(self) -> dict[str, object]:
        sizes = {"member_count": self.coefficients.shape[0], "name": self.name}
        return {"prior_logits": self.prior_logits.tolist(), **sizes}


def mix_logits(
    logits: Sequence[Tensor], prior: Tensor, coefficients: Tensor, bias: Tensor
) -> Tensor:
    """Compute `Mixture` with these weights."""
    return sum((coefficients[index] * (x - prior) for index, x in enumerate(logits)), bias)


class MemberOutputs(keras.layers.Layer):
    """Returns its first input, with the others as its attributes `members` and `positive_losses`.

    Each member is trained on its own loss, and `compute_loss` receives only the model's output.
    """

    def __init__(self, member_count: int, name: str | None = None) -> None:
        super().__init__(dtype="float32", name=name)
        self.member_count = member_count

    def get_config(self) -> dict[str, object]:
        return {"member_count": self.member_count, "name": self.name}

    def call(self, outputs: Sequence[Tensor]) -> Tensor:
        combined = tf.identity(outputs[0])
        combined.members = outputs[1 : 1 + self.member_count]
        combined.positive_losses = outputs[1 + self.member_count :]
        return combined

    def compute_output_shape(self, input_shape: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        return input_shape[0]
