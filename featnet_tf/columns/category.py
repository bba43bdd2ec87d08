"""Categorical columns: one key per row, encoded as an embedding table index."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from featnet_tf.columns.base import HISTOGRAM_BINS, Column, ColumnEncoder, VocabularyLimits
from featnet_tf.data.arrow_column import (
    ArrowColumn,
)
from featnet_tf.data.number_formats import apply_rewrites
from featnet_tf.layers.embedding.categorical import (
    CategoryEmbedding,
)
from featnet_tf.types import Tensor
from featnet_tf.utils.tf_function import TEXT, TracedFunction

# What `pandas.read_csv` does to text. A key that is not in the vocabulary is retried in this form.
_CANONICAL_REWRITES = (
    (r"^(-?)0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
    (r"^(?:NA|N/A|n/a|#N/A|<NA>|NaN|nan|NULL|null|None)$", ""),
)
_TRUTH = (("0", "False", "false", "FALSE"), ("1", "True", "true", "TRUE"))
_MAX_PENDING_KEYS = 200_000
_UNRECORDED_COUNT = 100  # up to format 3, a schema has no counts


@dataclass(frozen=True, kw_only=True)
class Category(Column):
    """One id or label a row.

    Attributes:
        vocabulary: The keys that get a vector of their own. "" is the key of a missing value.
        inferred_size: The size of the vocabulary before keys were added, if any were.
        counts: The number of rows that had each key, over all `extend` calls.
        idle_counts: For each key, the number of `extend` calls since it last occurred.
        pending_keys: Keys that are still below `min_count`. `pending_counts` has their counts.
    """

    kind = "category"
    vocabulary: tuple[str, ...] = field(repr=False)
    inferred_size: int | None = field(default=None, repr=False)
    counts: tuple[int, ...] = field(default=(), compare=False, repr=False)
    idle_counts: tuple[int, ...] = field(default=(), compare=False, repr=False)
    pending_keys: tuple[str, ...] = field(default=(), compare=False, repr=False)
    pending_counts: tuple[int, ...] = field(default=(), compare=False, repr=False)

    @property
    def initial_size(self) -> int:
        """The size of the vocabulary when the schema was inferred."""
        return len(self.vocabulary) if self.inferred_size is None else self.inferred_size

    @classmethod
    def learn(cls, cells: ArrowColumn, vocabulary_limits: VocabularyLimits, **fields: Any) -> Self:
        column = cls(name=cells.name, vocabulary=(), **fields)
        return column.with_counts(column.count(cells), vocabulary_limits)

    def count(self, cells: ArrowColumn) -> pd.Series:
        """Count the cells of each key, the most frequent first."""
        return cells.to_scalars().count_keys()

    def with_counts(self, counts: pd.Series, vocabulary_limits: VocabularyLimits) -> Self:
        """Return the column with the vocabulary that these counts give."""
        vocabulary = vocabulary_limits.apply(counts)
        # Leave-one-out: a new row's key is known as often as a training row's is without that row.
        known = counts[counts > vocabulary_limits.min_count][: len(vocabulary)]
        fraction = 1 - (known.sum() - known[known.index == ""].sum()) / max(counts.sum(), 1)
        histogram = counts[: len(vocabulary)]
        histogram = (
            histogram * (histogram.index != "")
            if len(vocabulary) < HISTOGRAM_BINS
            else histogram[:0]
        )
        return replace(
            self._split_counts(counts[: len(vocabulary)], counts[len(vocabulary) :]),
            missing_rate=float(fraction),
            histogram=tuple(histogram / histogram.sum()) if histogram.sum() else (),
        )

    def _split_counts(self, known: pd.Series, pending: pd.Series) -> Self:
        pending = pending[:_MAX_PENDING_KEYS]
        return replace(
            self,
            vocabulary=tuple(known.index),
            counts=tuple(known.tolist()),
            pending_keys=tuple(pending.index),
            pending_counts=tuple(pending.tolist()),
        )

    def get_counts(self) -> pd.Series:
        """Return the count of each key and pending key."""
        counts = [
            *(self.counts or [_UNRECORDED_COUNT] * len(self.vocabulary)),
            *self.pending_counts,
        ]
        return pd.Series(counts, pd.Index([*self.vocabulary, *self.pending_keys], object), np.int64)

    def accumulate_counts(
        self, counts: pd.Series, limits: VocabularyLimits, evict_after: int | None
    ) -> Self:
        """Return the column with these counts added, new keys appended and idle keys evicted."""
        size, previous = len(self.vocabulary), self.get_counts()
        counts = counts.groupby(self._resolve_keys(counts.index), sort=False).sum()
        counts = counts.drop([getattr(self, "padding", None)], errors="ignore")
        is_recent = previous.index[:size].isin(counts.index)
        idle = np.where(is_recent, 0, 1 + np.array(self.idle_counts or [0] * size, int))
        is_kept = idle < (evict_after or np.inf)
        known = (previous[:size] + counts.reindex(previous.index[:size], fill_value=0))[is_kept]
        # Of equal counts, the recent keys come first, so that the oldest are dropped.
        others = pd.concat([counts.drop(previous.index[:size], errors="ignore"), previous[size:]])
        others = (
            others.groupby(level=0, sort=False).sum().sort_values(ascending=False, kind="stable")
        )
        added = len(limits.apply(others)[: max(limits.max_vocabulary - len(known), 0)])
        return replace(
            self._split_counts(pd.concat([known, others[:added]]), others[added:]),
            idle_counts=(*idle[is_kept].tolist(), *[0] * added),
            inferred_size=self.initial_size,
            histogram=self.histogram if is_kept.all() else (),
        )

    def _resolve_keys(self, keys: pd.Index) -> pd.Index:
        """Replace each key that `Vocabulary.lookup` reads as a known key with that key."""
        known = {key: self.vocabulary[index] for key, index in self.get_aliases().items()}
        known |= zip(self.vocabulary, self.vocabulary, strict=True)
        canonical = apply_rewrites(pa.array(list(keys), pa.large_string()), _CANONICAL_REWRITES)
        pairs = zip(keys, canonical.to_pylist(), strict=True)
        return pd.Index([known.get(key, known.get(other, key)) for key, other in pairs], object)

    def add_keys(self, keys: Iterable[str], max_count: int) -> Self:
        """Return the column with new keys after its own, up to `max_count` in all."""
        known = {*self.vocabulary, *self.get_aliases()}
        new = [key for key in keys if key not in known][: max(max_count - len(self.vocabulary), 0)]
        counts, vocabulary = self.get_counts(), pd.Index([*self.vocabulary, *new], object)
        return replace(
            self._split_counts(
                counts.reindex(vocabulary, fill_value=0), counts.drop(vocabulary, errors="ignore")
            ),
            idle_counts=(),
            inferred_size=self.initial_size,
        )

    def get_aliases(self) -> dict[str, int]:
        """Map other representations of the keys to their index in the vocabulary."""
        keys = pa.array(self.vocabulary, pa.large_string())
        canonical = apply_rewrites(keys, _CANONICAL_REWRITES)
        changed = np.flatnonzero(pc.invert(pc.is_in(canonical, keys)))[::-1]
        aliases = dict(zip(canonical.take(changed).to_pylist(), changed.tolist(), strict=True))
        if len(keys) <= 3 and set(self.vocabulary) <= {"", *_TRUTH[0], *_TRUTH[1]}:
            for (index, key), forms in itertools.product(enumerate(self.vocabulary), _TRUTH):
                aliases |= {x: index for x in forms if key in forms and x not in self.vocabulary}
        return aliases

    def discretize(self, cells: ArrowColumn) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        codes = cells.to_scalars().dictionary_encode()[1]
        yield np.arange(len(codes)), codes

    def summarize(self) -> str:
        return f"{len(self.vocabulary):,} values"

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        keys = (*self.vocabulary, "", "unknown")
        return [keys[index] for index in rng.integers(len(keys), size=rows)]


@dataclass(frozen=True, kw_only=True)
class Position(Category):
    """The display position. Scores are for the first key: the lowest, or the most frequent."""

    kind = "position"

    def with_counts(self, counts: pd.Series, vocabulary_limits: VocabularyLimits) -> Self:
        keys = pd.Series(vocabulary_limits.apply(counts) or counts.index[:1], dtype=object)
        indices = pd.to_numeric(keys, errors="coerce").where(lambda x: x >= 0)
        order = np.lexsort((keys == "", indices.fillna(np.inf)))
        return replace(self, vocabulary=tuple(keys[order]))

    def summarize(self) -> str:
        return f"{super().summarize()}, scored at {self.vocabulary[0]!r}"


class Vocabulary:
    """One hash table for several columns. Each has a range of rows: unknown, then its keys.

    Attributes:
        lookup_text: As `lookup`, for a table's texts and the column of each.
    """

    def __init__(self, columns: Sequence[Category]) -> None:
        self.columns = columns
        self.sizes = [1 + len(column.vocabulary) for column in columns]
        self.unknown_rows = np.cumsum([0, *self.sizes[:-1]], dtype=np.int32)
        self._salts = np.random.default_rng(0).integers(2**62, size=len(columns))
        self.lookup_text = TracedFunction(self.lookup, TEXT, tf.TensorSpec([None], tf.int64))

    @cached_property
    def table(self) -> tf.lookup.StaticHashTable:
        keys, rows = [np.array([-1])], [np.array([-1])]  # a table must not be empty
        with tf.init_scope():
            for column, salt, unknown in zip(
                self.columns, self._salts, self.unknown_rows, strict=True
            ):
                aliases = column.get_aliases()
                text = tf.constant(np.array([*column.vocabulary, *aliases], object), tf.string)
                indices = [*range(len(column.vocabulary)), *aliases.values()]
                keys.append(_compute_fingerprints(text, salt).numpy())
                rows.append(unknown + 1 + np.array(indices, np.int64))
            pairs = tf.lookup.KeyValueTensorInitializer(*map(np.concatenate, (keys, rows)))
            return tf.lookup.StaticHashTable(pairs, default_value=-1)

    def lookup(self, text: tf.Tensor, column: Any = 0) -> tf.Tensor:
        """Return the row of each text. `column` indexes the columns, and broadcasts to `text`."""
        salts = tf.broadcast_to(_gather(self._salts, column), tf.shape(text))
        rows = self.table.lookup(_compute_fingerprints(text, salts))
        misses = tf.where(rows < 0)  # only these need the slow regular expressions
        keys = tf.gather_nd(text, misses)
        for pattern, replacement in _CANONICAL_REWRITES:
            keys = tf.strings.regex_replace(keys, pattern, replacement)
        retried = self.table.lookup(_compute_fingerprints(keys, tf.gather_nd(salts, misses)))
        rows = tf.cast(tf.tensor_scatter_nd_update(rows, misses, retried), tf.int32)
        return tf.maximum(rows, _gather(self.unknown_rows, column))

    def is_missing(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of `[B, M]` rows is its column's unknown or missing."""
        return (rows == self.unknown_rows) | (rows == self.missing_rows)

    @cached_property
    def missing_rows(self) -> np.ndarray:
        """The row of each column's missing value."""
        count = len(self.columns)
        with tf.init_scope():
            return self.lookup_text(pa.array([""] * count, pa.large_string()), np.arange(count))

    def get_keys_and_rows(self, column: int) -> tuple[Sequence[str], np.ndarray]:
        """Return a column's keys, and their rows within its own range, `[V, 1]`."""
        return self.columns[column].vocabulary, np.arange(1, self.sizes[column])[:, None]


def _gather(values: np.ndarray, index: Any) -> Any:
    return tf.gather(values, index) if tf.is_tensor(index) else values[index]


def _compute_fingerprints(text: tf.Tensor, salts: Tensor) -> tf.Tensor:
    """Hash text to 63 bits, differently for each column. Integers are much faster to look up."""
    return tf.bitwise.bitwise_xor(tf.strings.to_hash_bucket_fast(text, 2**63 - 1), salts)


class CategoryEncoder(ColumnEncoder[Category]):
    """Text `[B]` for each column, to rows `[B, M]`."""

    is_grouped = True

    def __init__(self, columns: Sequence[Category], by_name: Mapping[str, Column]) -> None:
        super().__init__(columns, by_name)
        self.vocabulary = Vocabulary(columns)
        self.offsets = self.vocabulary.unknown_rows

    def get_request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None], tf.string)

    def get_encoded_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, len(self.columns)], tf.int32)

    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        return cells.to_scalars().to_text_array()

    def from_request(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.vocabulary.lookup(tf.stack(tensors, axis=1), np.arange(len(tensors)))

    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        # Only each column's distinct values are looked up.
        texts, codes = zip(
            *(column.to_scalars().dictionary_encode() for column in cells), strict=True
        )
        counts = [len(text) for text in texts]
        columns = np.repeat(np.arange(len(texts)), counts)
        rows = self.vocabulary.lookup_text(pa.concat_arrays(texts), columns)
        starts = itertools.accumulate(counts, initial=0)
        return np.stack([rows[at:][code] for code, at in zip(codes, starts, strict=False)], axis=1)

    def create_embedding(self, **options: Any) -> CategoryEmbedding:
        return CategoryEmbedding(self.vocabulary.sizes, **options)

    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        return self.vocabulary.is_missing(encoded)

    def compute_bins(self, encoded: np.ndarray) -> np.ndarray:
        return np.minimum(encoded - self.offsets, HISTOGRAM_BINS) - 1

    def get_known_values(self, index: int) -> tuple[Sequence[object], np.ndarray]:
        return self.vocabulary.get_keys_and_rows(index)

    def get_resources(self) -> list[tf.lookup.StaticHashTable]:
        return [self.vocabulary.table]
