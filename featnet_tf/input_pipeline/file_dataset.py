"""Rows that come from files, encoded chunk by chunk."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.data.log import Log
from featnet_tf.input_pipeline.disk_cache import DiskCachedDataset
from featnet_tf.input_pipeline.in_memory import InMemoryDataset, rebatch
from featnet_tf.input_pipeline.protocol import StoredDataset
from featnet_tf.utils import distribute

MAX_IN_MEMORY_BYTES = 1 << 26


class FileDataset:
    """A log that is scored as it is read, or stored in encoded form for training."""

    is_infinite = False
    stored = None

    def __init__(
        self, encode: Callable[[pd.DataFrame], InMemoryDataset], log: Log, verbose: bool
    ) -> None:
        self._encode, self.log, self._verbose = encode, log, verbose

    def count_batches(self, batch_size: int) -> None:
        """The number of batches is not known."""

    def iterate_batches(self, batch_size: int) -> Iterator[InMemoryDataset]:
        """Yield every row once, in order."""
        return rebatch(self.log.map(self._encode, "Scoring" * self._verbose), batch_size)

    def cache(
        self,
        rng: np.random.Generator | None = None,
        strategy: tf.distribute.Strategy | None = None,
        split_fraction: float | None = None,
    ) -> StoredDataset:
        """Encode the files once: into memory if they are small, or else into a temporary file."""
        shard = distribute.get_worker_index_and_count(strategy) if strategy else (0, 1)
        chunks = self.log.map(self._encode, "Encoding" * self._verbose, *shard)
        if shard[1] == 1:
            first: list[InMemoryDataset] = []
            byte_count = 0
            for chunk in chunks:
                first.append(chunk)
                if (byte_count := byte_count + chunk.nbytes) > MAX_IN_MEMORY_BYTES:
                    break
            else:
                return InMemoryDataset.concatenate(first)
            chunks, strategy = itertools.chain(_drain(first), chunks), None
        if split_fraction is not None:
            rows = sum(self.log.map(len, "Counting" * self._verbose, *shard))
            chunks = _split_at_row(math.floor(split_fraction * rows), chunks)
        return DiskCachedDataset.write(chunks, rng, strategy)


def _drain(chunks: list[InMemoryDataset]) -> Iterator[InMemoryDataset]:
    while chunks:
        yield chunks.pop(0)


def _split_at_row(row: int, chunks: Iterator[InMemoryDataset]) -> Iterator[InMemoryDataset]:
    for chunk in chunks:
        yield from (chunk[:row], chunk[row:]) if 0 < row < len(chunk) else (chunk,)
        row -= len(chunk)
