"""Ids to vectors, with a trained vector for the unknown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from featnet_tf.layers.dropout import draw_keep_mask
from featnet_tf.layers.embedding.base import AnchorableEmbedding, WeightStore
from featnet_tf.types import Tensor, TensorFunction
from featnet_tf.utils import distribute

type SelectiveLookup = Callable[[Tensor, Tensor], Tensor]  # see `SharedColumn.lookup`

PADDING = -1
# The fraction of ids replaced by "unknown" in training, so that its vector is trained.
_UNKNOWN_RATE = 0.005


def hide_ids(ids: Tensor, unknown_rows: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
    """Replace a random `_UNKNOWN_RATE` of `ids` with their column's unknown row."""
    return tf.where(draw_keep_mask(ids, _UNKNOWN_RATE, seed), ids, unknown_rows)


class CategoryEmbedding(AnchorableEmbedding):
    """Looks M columns up in one table: ids `[B, M]` to `[B, M, D]`.

    Each column owns a range of rows, whose first row is its unknown vector. Outside
    training, an id that no training step has seen reads that row, not its initial value.

    Args:
        sizes: The number of rows of each column, counting the unknown.
    """

    def __init__(self, sizes: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sizes = np.array(sizes)
        self.unknown_rows = np.cumsum([0, *sizes[:-1]], dtype=np.int32)  # [M]
        self._random = keras.random.SeedGenerator(self.seed)
        self.table = self.add_vectors("table", sum(sizes))
        self.seen = self.add_weight(
            name="seen", shape=(sum(sizes),), initializer="zeros", dtype="bool", trainable=False
        )

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        return ops.cast(self.lookup(ids, self.unknown_rows, training), self.compute_dtype)

    def lookup(
        self, ids: Tensor, unknown_rows: Tensor, training: bool, indices: Tensor | None = None
    ) -> tf.Tensor:
        """Return the vectors of `ids`, `[B, M, D]`, given each column's unknown row.

        Args:
            indices: Selects n of the flattened ids of one column. The result is then `[n, D]`.
        """
        if is_training := training and self.trainable:
            ids = hide_ids(ids, unknown_rows, self._random)  # by row, as on any number of replicas
        if indices is not None:
            ids = tf.gather(tf.reshape(ids, [-1]), indices)
        if is_training:
            rows = distribute.all_gather(tf.reshape(ids, [-1]))
            self.seen.value.scatter_update(tf.IndexedSlices(tf.ones_like(rows, tf.bool), rows))
        else:
            ids = tf.where(distribute.gather_rows(self.seen.value, ids), ids, unknown_rows)
        return self.get_vectors(lambda table: distribute.gather_rows(table, ids))

    def get_table_owner(self) -> "CategoryEmbedding":
        return self

    def get_accessed_rows(self, ids: Tensor) -> tf.Tensor:
        return tf.concat([self.unknown_rows, tf.maximum(tf.reshape(ids, [-1]), 0)], 0)

    def get_column_embeddings(self, columns: Iterable[int]) -> np.ndarray:
        """Return the concatenated embeddings of these columns, as inference reads them."""
        tables, seen = (
            np.split(x.numpy(), self.unknown_rows[1:]) for x in (self.get_vectors(), self.seen)
        )
        return np.concatenate(
            [np.where(seen[i][:, None], tables[i], tables[i][0]) for i in columns]
        )

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        return store.add_table(self.get_column_embeddings(columns))

    def warm_start_rows(self, previous: Self, rows: np.ndarray, delta_scales: np.ndarray) -> None:
        """As `warm_start_from`. `rows` indexes the previous table, at the unknown for a new id."""
        vectors = previous.get_column_embeddings(range(len(self.sizes)))[rows]
        seen = previous.seen.numpy()[rows] & ~np.isin(rows, previous.unknown_rows)
        seen[self.unknown_rows] = True
        # An untrained id starts at the unknown vector, and its L2 anchor is zero.
        self.anchor.assign(np.where(seen[:, None], vectors, 0))
        self.table.assign(np.where(seen[:, None], 0, vectors))
        self.delta_scale.assign(np.where(seen, delta_scales, 1)[:, None])
        self.seen.assign(seen)

    def anchor_column(self, column: int, indices: np.ndarray, vectors: np.ndarray) -> None:
        """Initialize and anchor the keys at these vocabulary indices to `vectors`."""
        rows = self.unknown_rows[column] + 1 + indices
        for weight, values in ((self.anchor, vectors), (self.table, 0), (self.seen, True)):
            array = weight.numpy().copy()
            array[rows] = values
            weight.assign(array)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (*input_shape, self.dim)


@dataclass(frozen=True)
class SharedColumn:
    """One column of a layer's table, for another layer to read. Its ids count from its unknown.

    Keras does not track a dataclass, so the table keeps one owner.
    """

    layer: CategoryEmbedding
    index: int

    def rows(self, ids: Tensor) -> tf.Tensor:
        """Return the rows of the table that these ids are."""
        return ids + self.layer.unknown_rows[self.index]

    def lookup(self, ids: Tensor, indices: Tensor, training: bool) -> tf.Tensor:
        """Return the vectors at `indices` of the flattened ids, `[n, D]`."""
        return self.layer.lookup(self.rows(ids), self.rows(0), training, indices)

    def freeze(self, store: WeightStore) -> SelectiveLookup:
        """Return `lookup` as an export runs it."""
        lookup = self.layer.freeze([self.index], store)
        return lambda ids, indices: lookup(tf.gather(tf.reshape(ids, [-1]), indices))


class ListEmbedding(CategoryEmbedding):
    """Averages one column's items: ids `[B, L]`, padded with `PADDING`, to `[B, 1, D]`."""

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        return _average_items(partial(super().call, training=training), ids)

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        return partial(_average_items, super().freeze(columns, store))

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], 1, self.dim)


class SummedEmbedding(CategoryEmbedding):
    """Adds up the parts of one column, such as an hour and a weekday: `[B, n]` to `[B, 1, D]`."""

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        return ops.sum(super().call(ids, training), axis=1, keepdims=True)

    def freeze(self, columns: Sequence[int], store: WeightStore) -> TensorFunction:
        lookup = store.add_table(self.get_column_embeddings(range(len(self.sizes))))
        return lambda ids: ops.sum(lookup(ids), axis=1, keepdims=True)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], 1, self.dim)


def _average_items(lookup: TensorFunction, ids: Tensor) -> Tensor:
    vectors = lookup(ops.maximum(ids, 0))  # [B, L, D]
    present = ops.cast(ids != PADDING, vectors.dtype)[:, :, None]  # [B, L, 1]
    count = ops.maximum(ops.sum(present, axis=1, keepdims=True), 1)  # [B, 1, 1]
    return ops.sum(vectors * present, axis=1, keepdims=True) / count
