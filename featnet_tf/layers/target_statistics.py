"""Target statistics: the smoothed label mean and the count of categories and their tuples."""

import hashlib
import itertools
import math
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.layers.embedding.categorical import hide_ids
from featnet_tf.types import Tensor
from featnet_tf.utils.distribute import gather_rows

type Selection = slice | np.ndarray  # of the S features

FOLD_COUNT, NO_FOLD = 8, -1
SLOTS_PER_BUCKET, EMPTY_KEY = 4, -1

_MAX_PAIRED_COLUMNS, _MAX_SINGLE_COLUMNS = 8, 32
_PRIOR_COUNT, _MAX_Z_SCORE = 4.0, 5.0
_MAX_COPIED_LOAD = 0.8
_ALL = slice(None)
_PAIR_MULTIPLIER = 0x2545F4914F6CDD1D  # odd, so that the overflowing product loses no bits


def select_columns(sizes: Sequence[int]) -> np.ndarray:
    """Return the two columns of each feature, `[2, S]`. A single column is paired with itself.

    The columns from `len(sizes)` on are those of `select_contexts`.
    """
    largest = _sort_by_size(sizes)
    contexts = range(len(sizes), len(sizes) + len(select_contexts(sizes)))
    singles = [(column, column) for column in (*largest[:_MAX_SINGLE_COLUMNS], *contexts)]
    return np.array([*singles, *itertools.combinations(largest[:_MAX_PAIRED_COLUMNS], 2)]).T


def select_contexts(sizes: Sequence[int]) -> list[list[int]]:
    """Return the columns of each context: the paired columns, without one of the largest two.

    Without the item's column, they identify a request. Without the user's, an offer.
    """
    paired = _sort_by_size(sizes)[:_MAX_PAIRED_COLUMNS]
    return [[x for x in paired if x != excluded] for excluded in paired[:2] if len(paired) > 3]


def _sort_by_size(sizes: Sequence[int]) -> list[int]:
    return np.argsort(np.negative(sizes), kind="stable").tolist()


def hash_vocabulary(name: str, vocabulary: Sequence[str]) -> np.ndarray:
    """Return a 64-bit hash of the unknown id and of each key, which is stable under `extend`."""
    salt = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
    hashes = pd.util.hash_array(np.array(vocabulary, object), categorize=False).view(np.int64)
    return np.append(0, hashes) ^ salt


class TargetStatistics(keras.layers.Layer):
    """Maps category ids `[B, M]` and folds `[B, 1]` to standardized statistics, `[B, 2L, S]`.

    The counts are in a hash table of fixed capacity, which `training.statistics` fills. A row of
    a fold reads them without that fold's rows, and so never sees its own label.

    Args:
        columns: The two columns of each of the S features.
        contexts: The columns of each context, which follows the M columns as one more.
        id_hashes: The hash of each id's key, from `hash_vocabulary`, for each column.
        bucket_count: The capacity of the hash table, divided by `SLOTS_PER_BUCKET`. It is a
            power of two, so that it can grow without overflowing a bucket.
        are_binary: For each label, whether its mean is a probability.
        anchored: Whether the layer also keeps the totals of previous `fit` calls.

    Attributes:
        active_hashes: The hash of each id that was counted. Any other has its column's unknown's.
        keys: The key in each slot.
        totals: Each slot's weight and weighted label sum, `[slots + 1, 2L]`. The last row is zero.
        fold_totals: Zeros for `NO_FOLD`, followed during `fit` by the totals that each fold reads.
    """

    def __init__(
        self,
        columns: Sequence[Sequence[int]],
        contexts: Sequence[Sequence[int]],
        id_hashes: Sequence[np.ndarray],
        bucket_count: int,
        are_binary: Sequence[bool],
        anchored: bool,
        seed: int | None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype="float32", name=name)
        self.columns, self.bucket_count = np.array(columns), bucket_count
        self.contexts = np.array(contexts, np.int32)
        self.id_hashes, self.sizes = np.concatenate(id_hashes), np.array(list(map(len, id_hashes)))
        self.unknown_rows = np.cumsum([0, *self.sizes[:-1]], dtype=np.int32)
        self.seed, self._random = seed, keras.random.SeedGenerator(seed)
        self.are_binary, self.anchored = np.array(are_binary), anchored
        self.slot_count, label_count = bucket_count * SLOTS_PER_BUCKET, len(are_binary)

        def add_state(name: str, shape: tuple[int, ...], value: float, dtype: str) -> Tensor:
            initializer = keras.initializers.Constant(value)
            return self.add_weight(shape, initializer, dtype, trainable=False, name=name)

        totals_shape = (self.slot_count + 1, 2 * label_count)
        feature_shape = (2 * label_count, self.columns.shape[1])
        self.active_hashes = add_state("active_hashes", self.id_hashes.shape, 0, "int64")
        self.set_counted_ids(np.zeros(len(self.id_hashes), bool))
        self.keys = add_state("keys", (bucket_count, SLOTS_PER_BUCKET), EMPTY_KEY, "int64")
        self.totals = add_state("totals", totals_shape, 0, "float32")
        self.label_means = add_state("label_means", (label_count, 1), 0.5, "float32")
        self.center = add_state("center", feature_shape, 0, "float32")
        self.scale = add_state("scale", feature_shape, 0, "float32")  # no output until it is fitted
        if anchored:
            self.previous_totals = add_state("previous_totals", totals_shape, 0, "float32")
        shape = tf.TensorShape([None, totals_shape[1]])
        self.fold_totals = tf.Variable(tf.zeros([1, shape[1]]), trainable=False, shape=shape)

    def get_counted_ids(self) -> np.ndarray:
        """Return a mask of the ids that have their own statistics."""
        return self.active_hashes.numpy() == self.id_hashes

    def set_counted_ids(self, is_counted: np.ndarray) -> None:
        """Give these ids their own statistics, and all others those of the unknown."""
        unknown_hashes = np.repeat(self.id_hashes[self.unknown_rows], self.sizes)
        self.active_hashes.assign(np.where(is_counted, self.id_hashes, unknown_hashes))

    def compute_keys(self, ids: Tensor, selection: Selection = _ALL) -> Tensor:
        """Return the non-negative key of each feature, `[B, S]`."""
        hashes = tf.transpose(gather_rows(self.active_hashes.value, ids))  # [M, B] gathers faster
        if self.contexts.size:
            hashes = tf.concat([hashes, tf.reduce_sum(tf.gather(hashes, self.contexts), 1)], 0)
        first, second = (tf.gather(hashes, columns) for columns in self.columns[:, selection])
        return tf.transpose(tf.bitwise.bitwise_and(first * _PAIR_MULTIPLIER + second, 2**63 - 1))

    def get_buckets(self, keys: Tensor) -> Tensor:
        """Return the bucket of each key, in TensorFlow or NumPy."""
        shift = np.right_shift if isinstance(keys, np.ndarray) else tf.bitwise.right_shift
        return shift(keys, 24) & (self.bucket_count - 1)  # the low bits of a product are not random

    def find_slots(self, keys: Tensor) -> Tensor:
        """Return the slot of each key, `[B, S]`, or `slot_count` if it is not in the table."""
        buckets = self.get_buckets(keys)
        candidates = tf.reshape(gather_rows(self.keys.value, buckets), [-1, SLOTS_PER_BUCKET])
        matches = tf.cast(candidates == tf.reshape(keys, [-1, 1]), tf.float32)
        # 1 + the matching offset, or 0. A product is faster than a reduction over a short axis.
        offsets = matches @ np.arange(1, SLOTS_PER_BUCKET + 1, dtype=np.float32)[:, None]
        offsets = tf.reshape(tf.cast(offsets, tf.int64), tf.shape(keys))
        return tf.where(offsets > 0, buckets * SLOTS_PER_BUCKET + offsets - 1, self.slot_count)

    def compute_features(
        self, ids: Tensor, folds: Tensor | None, training: bool = False, selection: Selection = _ALL
    ) -> Tensor:
        """Return the statistics before standardization, `[B, 2L, S]`."""
        slots = self.find_slots(self.compute_keys(ids, selection))
        if folds is None:
            totals = gather_rows(self.totals.value, slots)  # [B, S, 2L]
        else:
            has_fold = tf.cast(folds != NO_FOLD, tf.int64)
            rows = ((1 + slots) * FOLD_COUNT + tf.cast(folds, tf.int64)) * has_fold
            totals = gather_rows(self.fold_totals, rows)
            if not training:  # a row with a fold reads the last slot, which is zero
                slots += (self.slot_count - slots) * has_fold
                totals += gather_rows(self.totals.value, slots)
        counts, sums = tf.split(tf.transpose(totals, [0, 2, 1]), 2, axis=1)  # each [B, L, S]
        numerators = sums + _PRIOR_COUNT * self.label_means
        is_binary = self.are_binary[:, None].astype(np.float32)  # odds, or else the mean
        denominators = tf.maximum(counts + _PRIOR_COUNT - is_binary * numerators, 1e-6)
        return tf.math.log(tf.concat([numerators / denominators, 1 + counts], axis=1))

    def _compute_frozen_features(self, ids: Tensor, shared_columns: Sequence[int]) -> Tensor:
        """Look up only once the features of `shared_columns`, which are equal in all rows."""
        is_shared = np.isin(np.arange(len(self.sizes)), shared_columns)
        is_shared = np.array([*is_shared, *(is_shared[x].all() for x in self.contexts)])
        is_constant = is_shared[self.columns].all(axis=0)  # [S]
        if not is_constant.any() or is_constant.all():
            return self.compute_features(ids, None)

        def compute_part(rows: Tensor, selection: np.ndarray) -> Tensor:
            part = self.compute_features(rows, None, selection=selection)  # [B, 2L, s]
            # A product moves them to their indices faster than a gather on the last axis.
            scatter = np.eye(len(selection), dtype=np.float32)[selection]
            flat = tf.reshape(part, [-1, len(scatter)]) @ scatter
            return tf.reshape(flat, [-1, math.prod(self.center.shape)])

        constant = tf.reshape(compute_part(ids[:1], is_constant), [-1])
        features = tf.nn.bias_add(compute_part(ids, ~is_constant), constant)
        return tf.reshape(features, [-1, *self.center.shape])

    def call(
        self, ids: Tensor, folds: Tensor, training: bool = False, shared_columns: Sequence[int] = ()
    ) -> Tensor:
        if training:
            ids = hide_ids(ids, self.unknown_rows, self._random)
        if folds.shape[1] == 0:  # an export has no folds, and omits `fold_totals`
            features = self._compute_frozen_features(ids, shared_columns)
        else:
            features = self.compute_features(ids, folds, training)
        # The bound is for the count of a new key, among frequent ones.
        features = tf.maximum((features - self.center) * self.scale, -_MAX_Z_SCORE)
        if training:  # outside `fit`, a row's fold is unknown, and its label may be in the totals
            features *= tf.cast(folds != NO_FOLD, tf.float32)[:, :, None]
        return features

    def compute_output_shape(self, ids_shape: Sequence[int]) -> tuple[int, ...]:
        return (ids_shape[0], *self.center.shape)

    def get_config(self) -> dict[str, object]:
        return {
            "columns": self.columns.tolist(),
            "contexts": self.contexts.tolist(),
            "id_hashes": np.split(self.id_hashes, self.unknown_rows[1:]),
            "seed": self.seed,
            "bucket_count": self.bucket_count,
            "are_binary": self.are_binary.tolist(),
            "anchored": self.anchored,
            "name": self.name,
        }

    def insert_keys(self, table: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Insert distinct `keys` into a copy of `self.keys`, and return their slots.

        Where a bucket is full, the later keys are dropped, and their slot is `slot_count`.
        """
        buckets = self.get_buckets(keys)
        candidates = table[buckets]
        matches = candidates == keys[:, None]
        offsets, new = matches.argmax(axis=1), np.flatnonzero(~matches.any(axis=1))
        new = new[buckets[new].argsort(kind="stable")]
        ranks = np.arange(len(new)) - np.searchsorted(buckets[new], buckets[new])
        offsets[new] = (candidates[new] != EMPTY_KEY).sum(axis=1) + ranks
        fits = offsets < SLOTS_PER_BUCKET
        table[buckets[fits], offsets[fits]] = keys[fits]
        return np.where(fits, buckets * SLOTS_PER_BUCKET + offsets, self.slot_count)

    def warm_start_from(self, previous: "TargetStatistics") -> None:
        """Copy the counts of the `previous` layer, the most frequent keys first."""
        totals, table = previous.totals.numpy(), self.keys.numpy().copy()
        counts = totals[:, : len(self.are_binary)].sum(axis=1)
        order = np.argsort(-counts, kind="stable")
        # The rarest keys are dropped where new ones would otherwise find no free slot.
        order = order[: min(np.count_nonzero(counts), int(_MAX_COPIED_LOAD * self.slot_count))]
        copied = np.zeros(self.totals.shape, np.float32)
        copied[self.insert_keys(table, previous.keys.numpy().ravel()[order])] = totals[order]
        copied[-1] = 0
        self.keys.assign(table)
        self.set_counted_ids(np.isin(self.id_hashes, previous.active_hashes.numpy()))
        for weight in (self.totals, self.previous_totals):
            weight.assign(copied)
        for name in ("label_means", "center", "scale"):
            getattr(self, name).assign(getattr(previous, name))
