"""The root object of an export. The Keras model itself would store each weight three times."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_MAX_CONSTANT_SIZE = 2**18  # elements; larger ones multiply no faster, and bloat the graph


class WeightStore(tf.Module):
    """The root of a SavedModel: its arrays, embedding tables and other resources.

    Args:
        embedding_bits: 32, 16 or 8, for each element of an embedding table.
    """

    def __init__(self, embedding_bits: int) -> None:
        super().__init__()
        self._bits = embedding_bits
        self.held: list[Any] = []

    def add_resource(self, resource: Any) -> Any:
        """Save a variable or a lookup table with the export."""
        self.held.append(resource)
        return resource

    def add_array(self, array: Any, dtype: Any = tf.float32) -> tf.Tensor | tf.Variable:
        """Store an array: a small one as a constant, which the graph optimizer can fold."""
        tensor = tf.cast(tf.convert_to_tensor(array), dtype)
        return (
            tensor
            if tensor.shape.num_elements() <= _MAX_CONSTANT_SIZE
            else self._add_variable(tensor, dtype)
        )

    def _add_variable(self, array: Any, dtype: tf.DType) -> tf.Variable:
        return self.add_resource(tf.Variable(tf.cast(array, dtype), trainable=False))

    def add_table(self, vectors: np.ndarray) -> Callable[[tf.Tensor], tf.Tensor]:
        """Store embeddings, `[V, D]`, and return the function that looks ids up in them."""
        if self._bits > 8:
            table = self._add_variable(vectors, tf.float16 if self._bits == 16 else tf.float32)
            return lambda ids: tf.cast(tf.gather(table, ids), tf.float32)
        # Rare ids have far smaller vectors than common ones, so each row has its own step.
        steps = self._add_variable(
            np.abs(vectors).max(axis=1, keepdims=True) / 127, tf.bfloat16
        )  # [V, 1]
        levels = tf.math.divide_no_nan(vectors, tf.cast(steps, tf.float32))
        table = self._add_variable(tf.clip_by_value(tf.round(levels), -127, 127), tf.int8)
        return lambda ids: (
            tf.cast(tf.gather(table, ids), tf.float32) * tf.cast(tf.gather(steps, ids), tf.float32)
        )


class LoadTimeTable(tf.saved_model.experimental.TrackableResource):
    """A float table that is saved empty and computed when the export is loaded.

    Loaders run a resource's `_initialize` once the variables are restored. The rows are in an
    ordinary variable, which lives as long as any signature that reads it.
    """

    def __init__(self, row_shape: tf.TensorShape, compute: Callable[[], tf.Tensor]) -> None:
        super().__init__()
        self._compute = compute
        self.rows = tf.Variable(tf.zeros([0, *row_shape]), False, shape=[None, *row_shape])

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])  # required, and never used

    def _initialize(self) -> None:
        self.rows.assign(self._compute())

    def lookup(self, ids: tf.Tensor) -> tf.Tensor:
        """Return the rows of `ids`."""
        return tf.gather(self.rows, ids)
