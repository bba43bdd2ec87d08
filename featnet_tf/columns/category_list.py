"""List columns: any number of keys per row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from featnet_tf import limits
from featnet_tf.columns.base import Column, ColumnEncoder, VocabularyLimits
from featnet_tf.columns.category import Category, Vocabulary
from featnet_tf.data.arrow_column import (
    BRACKET_REWRITES,
    EMPTY_LISTS,
    ArrowColumn,
    ListColumn,
    get_delimiter,
)
from featnet_tf.exceptions import ArgumentError
from featnet_tf.layers.embedding.base import FieldEmbedding
from featnet_tf.layers.embedding.categorical import PADDING, ListEmbedding
from featnet_tf.types import Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.tf_function import TracedFunction


@dataclass(frozen=True, kw_only=True)
class CategoryList(Category):
    """Any number of categories a row. An empty list has the key "".

    Attributes:
        separator: What divides the items, where the cells are text and not lists.
        max_length: A longer list keeps its last items.
        padding: An item that only pads lists to one length, such as "0".
    """

    kind = "list"
    options: ClassVar[tuple[str, ...]] = ("separator", "max_length", "padding")
    separator: str | None = None
    max_length: int = 256
    padding: str | None = None

    def __post_init__(self) -> None:
        if validation.validate_integer("max_length", self.max_length) > limits.LIST_ITEMS:
            raise ArgumentError(f"`max_length` may be {limits.LIST_ITEMS:,} at most.")
        if not isinstance(self.separator, str | None):
            raise ArgumentError(f"`separator` must be text. Received {self.separator!r}.")

    def split(self, cells: ArrowColumn) -> ListColumn:
        """Return the items of each cell."""
        return cells.to_lists(self.separator)

    def get_padding_keys(self, vocabulary: tuple[str, ...]) -> list[str]:
        """Return the items to skip. 0 and -1 are padding unless they are in `vocabulary`."""
        unknown = [key for key in ("0", "-1") if key not in vocabulary]
        keys = [*unknown, *[str(self.padding)] * (self.padding is not None)]
        return ["", *keys, *(f"{key}.0" for key in keys)]

    def count(self, cells: ArrowColumn) -> pd.Series:
        lists = self.split(cells)
        counts = lists.count_keys()
        counts[""] = lists.count_empty()
        return counts

    def with_counts(self, counts: pd.Series, vocabulary_limits: VocabularyLimits) -> Self:
        column = super().with_counts(
            counts.drop([self.padding], errors="ignore"), vocabulary_limits
        )
        return replace(column, histogram=())

    def discretize(self, cells: ArrowColumn) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        lists = self.split(cells)
        yield np.repeat(np.arange(len(lists.lengths)), lists.lengths), lists.dictionary_encode()[1]

    def summarize(self) -> str:
        return f"{super().summarize()}, last {self.max_length} a row"

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        items = iter(super().draw(rng, 3 * rows))
        return [[next(items) for _ in range(row % 4)] for row in range(rows)]


class ListEncoder(ColumnEncoder[CategoryList]):
    """Text `[B, L]` padded with "", or delimited text `[B]`, to rows `[B, longest]`."""

    def __init__(self, columns: Sequence[CategoryList], by_name: Mapping[str, Column]) -> None:
        super().__init__(columns, by_name)
        (self._column,) = columns
        self.vocabulary = Vocabulary(columns)

    @cached_property
    def _padding_keys(self) -> list[str]:
        return self._column.get_padding_keys(self.vocabulary.columns[0].vocabulary)

    def get_request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None] if self._column.separator else [None, None], tf.string)

    def get_encoded_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, None], tf.int32)

    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        separator = self._column.separator
        lists = cells.to_lists(separator)
        items = tf.RaggedTensor.from_row_lengths(
            tf.constant(lists.to_text_array(), tf.string), lists.lengths
        )
        if separator:
            text = tf.strings.reduce_join(items, axis=1, separator=get_delimiter(separator))  # [N]
        else:
            text = items.to_tensor("", shape=[None, max(1, lists.lengths.max())])  # [N, L]
        return np.vectorize(bytes.decode, otypes=[object])(text.numpy())

    def split_request(self, text: Tensor) -> tf.RaggedTensor:
        """Split delimited text, `[B]`, as `CategoryList.split` does."""
        separator = self._column.separator or ""
        for pattern, replacement in BRACKET_REWRITES.get(separator, ()):
            text = tf.strings.regex_replace(text, pattern, replacement)
        text = tf.where(tf.reduce_any(text[:, None] == EMPTY_LISTS, axis=1), "", text)
        return tf.strings.split(text, get_delimiter(separator))

    def from_request(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        text = tensors[0]
        if self._column.separator:
            items = self.split_request(text)
            text, lengths = items.values, items.row_lengths()
        else:
            count, width = tf.unstack(tf.shape(text, tf.int64), 2)
            text, lengths = tf.reshape(text, [-1]), tf.fill([count], width)
        rows = tf.where(
            tf.reduce_any(text[:, None] == self._padding_keys, axis=1),
            PADDING,
            self.vocabulary.lookup(text),
        )
        return _pack(rows, lengths, self._column.max_length, self.vocabulary.missing_rows[0])

    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        lists = self._column.split(cells[0])
        text, codes = lists.dictionary_encode()
        rows = self.vocabulary.lookup_text(text, np.zeros(len(text), np.int64))
        rows = np.where(pc.is_in(text, pa.array(self._padding_keys, text.type)), PADDING, rows)[
            codes
        ]
        return _traced_pack(
            rows, lists.lengths, self._column.max_length, self.vocabulary.missing_rows[0]
        )

    def create_embedding(self, **options: Any) -> FieldEmbedding:
        return ListEmbedding(self.vocabulary.sizes, **options)

    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        return self.vocabulary.is_missing(encoded[encoded != PADDING][:, None])

    def get_known_values(self, index: int) -> tuple[Sequence[object], np.ndarray]:
        return self.vocabulary.get_keys_and_rows(index)

    def get_resources(self) -> list[tf.lookup.StaticHashTable]:
        return [self.vocabulary.table]


def _pack(rows: tf.Tensor, lengths: tf.Tensor, max_count: Tensor, missing: Tensor) -> tf.Tensor:
    """Pad the last items of concatenated lists to `[B, L]`. An empty list is missing."""
    is_item = rows != PADDING
    items_before = tf.pad(tf.cumsum(tf.cast(is_item, tf.int32)), [[1, 0]])
    bounds = tf.gather(items_before, tf.pad(tf.cumsum(lengths), [[1, 0]]))  # [B + 1]
    ends = bounds[1:, None]
    counts = tf.minimum(ends - bounds[:-1, None], max_count)  # [B, 1]
    slots = tf.range(tf.maximum(tf.reduce_max(counts), 1))  # [L]
    # A slot past the end of its list reads one of the two leading values.
    items = tf.concat([[missing, PADDING], tf.gather_nd(rows, tf.where(is_item))], axis=0)
    return tf.gather(items, tf.where(slots < counts, 2 + ends - counts + slots, tf.sign(slots)))


_traced_pack = TracedFunction(
    _pack,
    tf.TensorSpec([None], tf.int32),
    tf.TensorSpec([None], tf.int64),
    *[tf.TensorSpec([], tf.int32)] * 2,
)
