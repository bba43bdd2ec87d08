"""Generators and `keras.utils.PyDataset` objects of raw batches."""

from collections.abc import Callable, Iterable, Iterator, Sized

import keras

from featnet_tf.exceptions import DataError
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.streamed import StreamedDataset
from featnet_tf.preprocessing.encoder import Encoder

MAX_REPLAY_BYTES = 1 << 28


class PyDatasetAdapter(StreamedDataset):
    """A `PyDataset` whose batches are tables, `(table, y)` or `(table, y, sample_weight)`."""

    def __init__(
        self, encoder: Encoder, encode: Callable[..., InMemoryDataset], dataset: Sized
    ) -> None:
        super().__init__(encoder, encode)
        self._dataset: keras.utils.PyDataset = dataset

    @property
    def is_infinite(self) -> bool:
        return self._dataset.num_batches is None

    def count_batches(self, batch_size: int) -> int | None:
        return self._dataset.num_batches

    def read_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        index = 0
        self._dataset.on_epoch_begin()
        while index != self._dataset.num_batches:
            yield self.encode_batch(self._dataset[index])
            index += 1
        self._dataset.on_epoch_end()


class GeneratorAdapter(StreamedDataset):
    """A generator of such batches. It can be read once, so its encoded batches are replayed."""

    def __init__(
        self, encoder: Encoder, encode: Callable[..., InMemoryDataset], batches: Iterable[object]
    ) -> None:
        super().__init__(encoder, encode)
        self._batches, self._byte_count = iter(batches), 0
        self._replay: list[InMemoryDataset] = []

    def read_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        if self._byte_count > MAX_REPLAY_BYTES:
            raise DataError(
                f"A generator of over {MAX_REPLAY_BYTES >> 20} MB can be read only once. Pass "
                "`steps_per_epoch`, or use a `PyDataset`, a `tf.data.Dataset` or files."
            )
        yield from list(self._replay)
        for batch in map(self.encode_batch, self._batches):
            self._byte_count += batch.nbytes
            if self._byte_count <= MAX_REPLAY_BYTES:
                self._replay.append(batch)
            yield batch
