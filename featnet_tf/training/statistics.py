"""Counting the target statistics of the training rows, by fold, in bounded memory."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import TrainableDataset
from featnet_tf.layers.target_statistics import EMPTY_KEY, FOLD_COUNT, TargetStatistics
from featnet_tf.preprocessing.encoder import CATEGORY_IDS
from featnet_tf.training.buckets import TIME_FOLD, get_folds

_CHUNK_ROWS = 1 << 16
_BLOCK_SLOTS = 1 << 13
_MIN_STDDEV = 0.3


@contextlib.contextmanager
def count_statistics(
    layer: TargetStatistics | None,
    train: TrainableDataset,
    sample: InMemoryDataset,
    class_weights: np.ndarray | None,
    unit: float,
    step_count: int | None = None,
) -> Iterator[None]:
    """Fill `layer` from `train`, and keep its fold totals for the duration of the block.

    Args:
        unit: The sample weight that counts as one row.
        step_count: The number of batches to count, if the dataset is infinite.
    """
    if layer is None:
        yield
        return

    def iterate_chunks() -> Iterator[InMemoryDataset]:
        chunks = train.iterate_batches(_CHUNK_ROWS)
        return itertools.islice(chunks, step_count if train.is_infinite else None)

    _mark_counted_ids(layer, train, iterate_chunks())
    keys = layer.keys.numpy().copy() if layer.anchored else np.full(layer.keys.shape, EMPTY_KEY)
    width = layer.totals.shape[1]
    fold_totals = np.zeros(((layer.slot_count + 2) * FOLD_COUNT, width), np.float32)
    stored = train.stored
    if stored is not None and stored.strategy is not None:  # all workers must assign the same slots
        layer.insert_keys(keys, _gather_keys(layer, train))
    for chunk in iterate_chunks():
        slots = _assign_slots(layer, keys, chunk, stored is None or stored.strategy is None)
        rows = ((1 + slots) * FOLD_COUNT + get_folds(chunk)).ravel()
        weights = (chunk.labels >= 0) * (chunk.get_weights(class_weights) / unit)[:, None]
        for index, values in enumerate(np.hstack([weights, weights * chunk.labels]).T):
            np.add.at(fold_totals[:, index], rows, values.astype(np.float32).repeat(slots.shape[1]))
    fold_totals[-FOLD_COUNT:] = 0  # the keys that did not fit
    if stored is not None:
        fold_totals = stored.gather_from_workers(fold_totals[None]).sum(axis=0)
    by_slot = fold_totals[FOLD_COUNT:].reshape(layer.slot_count + 1, -1)  # [slots + 1, folds * 2L]
    totals = by_slot @ np.tile(np.eye(width, dtype=np.float32), (FOLD_COUNT, 1))
    _sum_visible_folds(by_slot, is_ordered=TIME_FOLD in sample.extra_columns)
    if layer.anchored:
        totals += (previous := layer.previous_totals.numpy())
        by_slot += np.tile(previous, FOLD_COUNT)
    layer.keys.assign(keys)
    layer.totals.assign(totals)
    layer.fold_totals.assign(fold_totals)
    del fold_totals, by_slot, totals
    _standardize_features(layer, replace(sample, weights=sample.get_weights(class_weights)))
    try:
        yield
    finally:
        layer.fold_totals.assign(tf.zeros([1, width]))


def _sum_visible_folds(by_slot: np.ndarray, is_ordered: bool) -> None:
    """Replace each fold's totals with those of the other folds, or of the earlier ones."""
    is_visible = 1 - (np.tri(FOLD_COUNT) if is_ordered else np.eye(FOLD_COUNT))  # [from, to]
    summation = np.kron(is_visible, np.eye(by_slot.shape[1] // FOLD_COUNT)).astype(np.float32)
    for block in np.array_split(by_slot, 1 + len(by_slot) // _BLOCK_SLOTS):
        block[:] = block @ summation


def _mark_counted_ids(
    layer: TargetStatistics, train: TrainableDataset, chunks: Iterator[InMemoryDataset]
) -> None:
    is_counted = layer.get_counted_ids() & layer.anchored
    for chunk in chunks:
        is_counted[chunk.inputs[CATEGORY_IDS]] = True
    if train.stored is not None:
        is_counted[
            train.stored.gather_from_workers(np.flatnonzero(is_counted).astype(np.int32))
        ] = True
    layer.set_counted_ids(is_counted)


def _gather_keys(layer: TargetStatistics, train: TrainableDataset) -> np.ndarray:
    keys = np.full(layer.keys.shape, EMPTY_KEY)
    for chunk in train.iterate_batches(_CHUNK_ROWS):
        _assign_slots(layer, keys, chunk, inserts=True)
    halves = keys[keys != EMPTY_KEY].view(np.int32).reshape(-1, 2)  # the collective sends floats
    return np.unique(train.materialize().gather_from_workers(halves).view(np.int64))


def _assign_slots(
    layer: TargetStatistics, table: np.ndarray, chunk: InMemoryDataset, inserts: bool
) -> np.ndarray:
    """Return the slot of each feature of each row, `[N, S]`."""
    keys = layer.compute_keys(chunk.inputs[CATEGORY_IDS]).numpy()
    codes, distinct = pd.factorize(keys.ravel())  # frequent keys tend to come first
    return layer.insert_keys(table if inserts else table.copy(), distinct)[codes].reshape(
        keys.shape
    )


def _standardize_features(layer: TargetStatistics, sample: InMemoryDataset) -> None:
    """Set the layer's prior, center and scale, unless a previous model's network relies on them."""
    if layer.anchored and layer.scale.numpy().any():
        return
    weights = (sample.labels >= 0) * sample.weights[:, None]
    prior = 0.5 * np.where(
        layer.are_binary, 1, sample.labels.max(axis=0).clip(0) / len(sample) + 1e-30
    )
    means = (prior + (weights * sample.labels).sum(axis=0) / weights.mean()) / (
        1 + weights.sum(axis=0) / weights.mean()
    )
    layer.label_means.assign(means[:, None])
    features = layer.compute_features(
        sample.inputs[CATEGORY_IDS], tf.constant(get_folds(sample))
    ).numpy()
    layer.center.assign(features.mean(axis=0))
    layer.scale.assign(1 / np.maximum(features.std(axis=0), _MIN_STDDEV))
