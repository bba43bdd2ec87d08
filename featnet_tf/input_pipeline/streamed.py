"""The base of datasets that are encoded batch by batch as they are iterated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Self

import keras
import numpy as np

from featnet_tf.exceptions import ArgumentError, DataError
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.labels import check_both_classes
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.utils.concurrency import prefetch


class StreamedDataset(ABC):
    """A source of raw batches: tables, `(table, y)` or `(table, y, sample_weight)`."""

    stored = None

    def __init__(self, encoder: Encoder, encode: Callable[..., InMemoryDataset]) -> None:
        self._encoder, self._encode = encoder, encode

    @abstractmethod
    def read_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        """Yield one pass of encoded batches."""

    @property
    def is_infinite(self) -> bool:
        return False

    def count_batches(self, batch_size: int) -> int | None:
        return None

    def cache(self, *_: object, **__: object) -> Self:
        return self

    def encode_batch(self, batch: object) -> InMemoryDataset:
        """Encode one raw batch."""
        return self._encode(*keras.utils.unpack_x_y_sample_weight(batch))

    def iterate_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        batches = self.read_batches(batch_size)
        if (first := next(batches, None)) is None:
            raise DataError("The dataset has no rows. Check its source and its filters.")
        yield first
        yield from batches

    def iterate_epoch(
        self, batch_size: int, rng: np.random.Generator | None
    ) -> Iterator[InMemoryDataset]:
        """Yield one pass for training, in the dataset's own order."""
        counts = np.zeros((1, 2))
        batches = prefetch(self.iterate_batches(batch_size))
        batch: InMemoryDataset | None = next(batches)
        while batch is not None:
            counts = counts + batch.class_counts
            following = next(batches, None)
            if following is None:  # checked before the last batch, past which `fit` may not read
                check_both_classes(self._encoder.schema.labels, counts, "training row")
            yield round_list_widths(self._encoder, batch)
            batch = following

    def sample(self, size: int, seed: int | None) -> InMemoryDataset:
        """Return the first `size` rows or so, in random order."""
        batches = []
        for batch in self.iterate_batches(size):
            batches.append(batch)
            if sum(map(len, batches)) >= size:
                break
        return InMemoryDataset.concatenate(batches).sample(size, seed)

    def materialize(self) -> InMemoryDataset:
        """Return one whole pass in memory."""
        if self.is_infinite:
            raise ArgumentError(
                "Validation rows cannot be split off a dataset that is infinite. "
                "Pass `validation_data` or `epochs`."
            )
        return InMemoryDataset.concatenate(list(self.iterate_batches(4096)))


def round_list_widths(encoder: Encoder, batch: InMemoryDataset) -> InMemoryDataset:
    """Pad lists to a power of two, since XLA compiles once for every shape."""
    lists = [name for name, spec in encoder.get_encoded_specs().items() if spec.shape[1] is None]
    return batch.pad_lists({name: ceil_power_of_two(batch.inputs[name].shape[1]) for name in lists})


def ceil_power_of_two(size: int) -> int:
    """The smallest power of two that is at least `size`."""
    return 1 << (size - 1).bit_length()
