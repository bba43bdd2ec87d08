"""Detecting whether workers hold the same rows, or one shard each."""

import hashlib

import numpy as np
import tensorflow as tf

from featnet_tf.exceptions import DataError
from featnet_tf.input_pipeline.disk_cache import DiskCachedDataset
from featnet_tf.input_pipeline.in_memory import InMemoryDataset, compute_digest
from featnet_tf.input_pipeline.protocol import TrainableDataset
from featnet_tf.utils import distribute

_ROWS_COMPARED = 4096


def is_equal_across_workers(strategy: tf.distribute.Strategy, text: str) -> bool:
    """Whether every worker has this text. Every worker must call this."""
    if distribute.get_worker_index_and_count(strategy)[1] == 1:
        return True
    own = np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8)
    return bool((distribute.gather_from_workers(strategy, own[None]) == own).all())


def resolve_sharding(
    source: TrainableDataset,
    strategy: tf.distribute.Strategy | None,
    rng: np.random.Generator | None = None,
    split_fraction: float | None = None,
) -> TrainableDataset:
    """Return rows that all workers hold as they are, and rows that differ as a worker's shard.

    Args:
        cut: The fraction of the rows at which `DiskRows.cut` will be called.
    """
    if strategy is None or distribute.get_worker_index_and_count(strategy)[1] == 1:
        return source
    if (stored := source.stored) is not None and stored.strategy is not None:
        return source
    rows = source.sample(_ROWS_COMPARED, 0)
    if stored is not None:
        rows = InMemoryDataset.concatenate(list(stored.iterate_batches(len(stored))))
    if is_equal_across_workers(strategy, compute_digest([rows])):
        return source
    is_reordered = is_equal_across_workers(strategy, _compute_unordered_digest(rows))
    if is_reordered or stored is None:
        raise DataError(
            "The workers' rows differ. Give all of them the same rows in the same order, or the "
            "same path, or each a DataFrame of its own rows."
        )
    return DiskCachedDataset.write(filter(len, rows.split_at(split_fraction or 1)), rng, strategy)


def _compute_unordered_digest(rows: InMemoryDataset) -> str:
    sums = [values.view(np.int32).sum(dtype=np.int64) for values in rows.inputs.values()]
    return str([len(rows), np.count_nonzero(rows.labels), *sums])
