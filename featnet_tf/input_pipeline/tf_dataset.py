"""A `tf.data.Dataset` of raw columns."""

from collections.abc import Callable, Iterator, Mapping

import keras
import tensorflow as tf

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.streamed import StreamedDataset
from featnet_tf.preprocessing.encoder import Encoder


class TFDatasetAdapter(StreamedDataset):
    """A dataset that is already batched keeps its batches, and one of single rows is batched."""

    def __init__(
        self, encoder: Encoder, encode: Callable[..., InMemoryDataset], dataset: tf.data.Dataset
    ) -> None:
        columns, _, _ = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)
        if not isinstance(columns, Mapping):
            raise TypeError(
                f"Expected a dataset of dicts of raw columns. Received {columns}. Build it from "
                "`dict(frame)`."
            )
        super().__init__(encoder, encode)
        self._dataset = dataset
        self._is_batched = all(x.shape.rank != 0 for x in tf.nest.flatten(dataset.element_spec))

    @property
    def is_infinite(self) -> bool:
        return bool(self._dataset.cardinality() == tf.data.INFINITE_CARDINALITY)

    def _apply_batching(self, batch_size: int) -> tf.data.Dataset:
        return self._dataset if self._is_batched else self._dataset.ragged_batch(batch_size)

    def count_batches(self, batch_size: int) -> int | None:
        count = int(self._apply_batching(batch_size).cardinality())
        return count if count > 0 else None

    def read_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        return map(self.encode_batch, self._apply_batching(batch_size))
