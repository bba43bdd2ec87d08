"""The output activation of each label."""

from collections.abc import Sequence

import keras

from featnet_tf.types import Tensor


class InverseLink(keras.layers.Layer):
    """Maps logits, `[B, L]`, to predictions with one named Keras activation per label."""

    def __init__(self, activations: Sequence[str], name: str | None = None) -> None:
        super().__init__(dtype="float32", name=name)
        self.activations = tuple(activations)

    def call(self, logits: Tensor) -> Tensor:
        if len(set(self.activations)) == 1:  # Keras's cross-entropy then recovers the logits
            return keras.activations.get(self.activations[0])(logits)
        columns = [keras.activations.get(x)(logits[:, i]) for i, x in enumerate(self.activations)]
        return keras.ops.stack(columns, axis=1)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(input_shape)

    def get_config(self) -> dict[str, object]:
        return {"activations": self.activations, "name": self.name}
