"""The protocols that all encoded datasets implement."""

from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from featnet_tf.input_pipeline.in_memory import InMemoryDataset


@runtime_checkable
class EncodedDataset(Protocol):
    """Encoded examples that can be scored in one pass."""

    @property
    def is_infinite(self) -> bool:
        """Whether iteration never ends."""

    @property
    def stored(self) -> "StoredDataset | None":
        """The dataset itself if its rows are stored, and None if they are encoded as read."""

    def count_batches(self, batch_size: int) -> int | None:
        """Return the number of batches in one pass, if it is known."""

    def iterate_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        """Yield each row once, in order."""

    def cache(
        self,
        rng: np.random.Generator | None = None,
        strategy: tf.distribute.Strategy | None = None,
        split_fraction: float | None = None,
    ) -> "TrainableDataset":
        """Return a dataset that can be iterated repeatedly without reading files again.

        Args:
            rng: Shuffles rows that are cached on disk. With None, they keep their order.
            strategy: If it has several workers, each caches its own shard.
            split_fraction: The argument that `split_at` will be called with.
        """


class TrainableDataset(EncodedDataset, Protocol):
    """Encoded examples that `fit` can iterate for several epochs."""

    def iterate_epoch(
        self, batch_size: int, rng: np.random.Generator | None
    ) -> Iterator[InMemoryDataset]:
        """Yield one pass of training batches, shuffled if `rng` is given."""

    def sample(self, size: int, seed: int | None) -> InMemoryDataset:
        """Return up to `size` rows, in random order."""

    def materialize(self) -> "StoredDataset":
        """Return the rows as a stored dataset, reading them into memory if necessary."""


class StoredDataset(TrainableDataset, Protocol):
    """Encoded examples in memory or on disk, whose size and labels are known."""

    def __len__(self) -> int: ...

    @property
    def strategy(self) -> tf.distribute.Strategy | None:
        """The strategy that joins the shards, if this worker holds only its own."""

    @property
    def class_counts(self) -> np.ndarray:
        """The number of each label's negatives and positives on all workers, `[L, 2]`."""

    @property
    def class_totals(self) -> np.ndarray:
        """The sums of their sample weights, `[L, 2]`."""

    def drop_inputs(self) -> InMemoryDataset:
        """Return this worker's labels, weights and extra columns, in iteration order."""

    def gather_from_workers(self, array: np.ndarray) -> np.ndarray:
        """Concatenate an array about this worker's shard with those of the other shards."""

    def split_at(self, fraction: float) -> tuple["StoredDataset", "StoredDataset"]:
        """Return the first `fraction` of the rows, and the rest."""

    def with_extra_column(self, name: str, values: np.ndarray) -> "StoredDataset":
        """Return the rows with one more value each, given in iteration order."""

    def split_where(
        self, predicate: Callable[[InMemoryDataset], np.ndarray]
    ) -> tuple["StoredDataset", "StoredDataset"]:
        """Return the rows for which `predicate` is false, and those for which it is true."""

    def sample_extra_column(self, name: str, max_count: int) -> np.ndarray:
        """Return up to `max_count` evenly spaced values, or none if the column is absent."""
