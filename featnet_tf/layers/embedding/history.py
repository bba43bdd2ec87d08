"""Pooling a history by attention to the candidate item."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import keras
import tensorflow as tf
from keras import ops

from featnet_tf.layers.embedding.base import FieldEmbedding, WeightStore
from featnet_tf.layers.embedding.categorical import (
    PADDING,
    CategoryEmbedding,
    SelectiveLookup,
    SharedColumn,
)
from featnet_tf.types import Tensor, TensorFunction

# The similarity is a cosine: under a strong L2, plain products of embeddings would all be near 0.
_INVERSE_TEMPERATURE, _MIN_NORM = 6.0, 1e-3
_EMBEDDING_SCALE = 0.03  # of a typical embedding


class SharedTableEmbedding(FieldEmbedding):
    """Base of the layers that read the candidate's column in another layer's table, `items`."""

    def __init__(self, items: SharedColumn, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.items = items
        # Lookups skip the padding, so their shapes are dynamic, which XLA does not support.
        self.supports_jit = False

    def get_config(self) -> NoReturn:
        raise NotImplementedError(
            "`clone_model` does not support a history, which shares another layer's table. Use "
            "`type(model).from_config(model.get_config())`."
        )


class HistoryEmbedding(SharedTableEmbedding):
    """Maps the candidate's id and then the history's, `[B, 1 + L]`, to `[B, 1, D]`.

    An item's weight is a softmax of its similarity to the candidate. The output sums the pooled
    vectors and a projection of their product with the candidate, which retains the match strength.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        shape = (self.dim, self.dim)
        start = keras.initializers.GlorotUniform(self.seed)
        self.pairing = self.add_weight(shape, "identity", name="pairing", autocast=False)
        self.mixing = self.add_weight(shape, start, name="mixing", autocast=False)

    def get_table_owner(self) -> CategoryEmbedding:
        return self.items.layer

    def get_accessed_rows(self, ids: Tensor) -> tf.Tensor:
        return self.items.rows(tf.reshape(tf.maximum(ids, 0), [-1]))

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        lookup = partial(self.items.lookup, training=training)
        return ops.cast(_attend(lookup, self.pairing, self.mixing, ids), self.compute_dtype)

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        weights = (store.add_array(weight.numpy()) for weight in (self.pairing, self.mixing))
        return partial(_attend, self.items.freeze(store), *weights)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], 1, self.dim)


def _attend(lookup: SelectiveLookup, pairing: Tensor, mixing: Tensor, ids: Tensor) -> Tensor:
    rows, columns = tf.unstack(tf.where(ids[:, 1:] != PADDING), 2, axis=1)  # each [n], by row
    row_count, width = tf.unstack(tf.shape(ids, tf.int64))
    candidates = lookup(ids[:, :1], tf.range(row_count))
    items = lookup(ids, rows * width + columns + 1)
    candidates, unit_items = (
        x * tf.math.rsqrt(_sum_rows(x * x) + _MIN_NORM**2) for x in (candidates, items)
    )  # [B, D], [n, D]

    sum_by_row = partial(tf.math.segment_sum, segment_ids=rows)  # every row has an item
    queries = _INVERSE_TEMPERATURE * ops.matmul(candidates, pairing)
    logits = _sum_rows(unit_items * tf.gather(queries, rows))  # [n, 1]
    weights = tf.exp(logits - tf.gather(tf.math.segment_max(tf.stop_gradient(logits), rows), rows))
    match = ops.matmul(sum_by_row(unit_items * weights) * candidates, mixing)  # [B, D]
    pooled = sum_by_row(items * weights) + _EMBEDDING_SCALE * match
    return tf.expand_dims(pooled / sum_by_row(weights), 1)


def _sum_rows(x: Tensor) -> Tensor:
    return x @ tf.ones([x.shape[1], 1])  # faster than a reduction over a short axis
