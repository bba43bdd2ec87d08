"""The base classes of the embedding layers."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.types import Tensor, TensorFunction

_INITIAL_STDDEV = 0.01


class WeightStore(Protocol):
    """The store for the arrays of a frozen layer."""

    def add_array(self, array: np.ndarray) -> Tensor:
        """Return the array as a tensor."""

    def add_table(self, vectors: np.ndarray) -> TensorFunction:
        """Return a function from ids to rows of `vectors`."""


class VariableL2(keras.regularizers.Regularizer):
    """An L2 regularizer whose `coefficient` is a variable, so that `fit` can warm it up."""

    def __init__(self, coefficient: float) -> None:
        self.coefficient = tf.Variable(coefficient, trainable=False, dtype=tf.float32)

    def __call__(self, weight: keras.Variable) -> Tensor:
        return 2 * self.coefficient * tf.nn.l2_loss(tf.convert_to_tensor(weight))


class FieldEmbedding(keras.layers.Layer):
    """Base of the layers that give `[B, fields, D]`. A model rebuilds them from its schema.

    Args:
        dim: D, the width of a field.
        l2: This times the sum of squares of all the layer's vectors is added to the loss.
        seed: Seeds the weight initializers.
        anchored: Whether a vector is `anchor + delta_scale * trained`. The L2 then regularizes it
            toward its anchor, more strongly for a smaller `delta_scale`.
    """

    def __init__(
        self, dim: int, l2: float, seed: int | None, anchored: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.dim, self.l2, self.seed, self.anchored = dim, l2, seed, anchored
        self.penalty = VariableL2(l2)

    def get_table_owner(self) -> Tensor:
        """Return the layer whose table this one reads, if any. Keras would save a property."""

    def get_accessed_rows(self, ids: Tensor) -> Tensor:
        """Return the rows of that table that a call on `ids` may read."""
        raise NotImplementedError

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        """Return the inference function of a layer that had only these of the columns."""
        raise NotImplementedError


class AnchorableEmbedding(FieldEmbedding):
    """Base of the layers that own their embeddings, in one weight."""

    def add_vectors(self, name: str, *shape: int) -> keras.Variable:
        """Add the embedding weight, `[*shape, D]`."""
        with keras.name_scope(self.name):
            if self.anchored:
                fixed = {"trainable": False, "autocast": False}
                self.anchor = self.add_weight((*shape, self.dim), "zeros", name="anchor", **fixed)
                self.delta_scale = self.add_weight((*shape, 1), "ones", name="slack", **fixed)
            self._trained = self.add_weight(
                name=name,
                shape=(*shape, self.dim),
                initializer=keras.initializers.RandomNormal(stddev=_INITIAL_STDDEV, seed=self.seed),
                # Even at 0, this makes the gradient dense. Keras's Adam mishandles a sparse one
                # in which an id repeats.
                regularizer=self.penalty,
                autocast=False,
            )
        return self._trained

    def get_vectors(self, pick: TensorFunction = keras.ops.convert_to_tensor) -> Tensor:
        """Return the effective embeddings, or the part that `pick` selects from each weight."""
        if not self.anchored:
            return pick(self._trained.value)
        return pick(self.anchor.value) + pick(self.delta_scale.value) * pick(self._trained.value)

    def warm_start_from(self, previous: Self, delta_scale: float) -> None:
        """Reproduce the output of the `previous` layer, and anchor the embeddings there."""
        self.anchor.assign(previous.get_vectors())
        self.delta_scale.assign(np.full(self.delta_scale.shape, delta_scale))
        self._trained.assign(np.zeros(self._trained.shape))
