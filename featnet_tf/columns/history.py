"""History columns: lists that share the vocabulary of a candidate item's column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.columns.base import Column, VocabularyLimits
from featnet_tf.columns.category import Category, CategoryEncoder
from featnet_tf.columns.category_list import CategoryList, ListEncoder
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.layers.embedding.history import HistoryEmbedding


@dataclass(frozen=True, kw_only=True)
class History(CategoryList):
    """A list of items that is pooled by attention to the candidate. Its vocabulary is empty.

    Attributes:
        of: The candidate's column, whose vocabulary and vectors it shares.
    """

    kind = "history"
    options = ("of", *CategoryList.options)
    of: str

    def with_counts(self, counts: pd.Series, vocabulary_limits: VocabularyLimits) -> Self:
        return super().with_counts(counts, vocabulary_limits)._split_counts(counts[:0], counts[:0])

    def summarize(self) -> str:
        return f"items of {self.of!r}, last {self.max_length} a row"


class HistoryEncoder(ListEncoder):
    """A list and its candidate, to the candidate's row and then the items', `[B, 1 + longest]`."""

    def __init__(self, columns: Sequence[History], by_name: Mapping[str, Column]) -> None:
        super().__init__(columns, by_name)
        items: Any = by_name[columns[0].of]
        self._candidate = CategoryEncoder([items], by_name)
        self.vocabulary, self.input_columns = (
            self._candidate.vocabulary,
            [*self.input_columns, items.name],
        )

    def from_request(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(
            [self._candidate.from_request(tensors[1:]), super().from_request(tensors)], 1
        )

    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        return np.hstack([self._candidate.from_cells(cells[1:]), super().from_cells(cells)])

    def create_embedding(self, **options: Any) -> HistoryEmbedding:
        return HistoryEmbedding(**options)

    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        return super().find_missing(encoded[:, 1:])

    def get_slice(self, name: str) -> slice:
        return slice(1, None) if name == self.input_columns[0] else slice(1)


def add_history_counts(
    column: Column, columns: Sequence[Column], counts: Mapping[str, pd.Series]
) -> pd.Series:
    """Return a column's key counts, including the items of the histories that share it."""
    if not (histories := [x for x in columns if isinstance(x, History) and x.of == column.name]):
        return counts[column.name]
    items = (counts[x.name].drop([x.padding], errors="ignore") for x in histories)
    parts = pd.concat([counts[column.name], *items])
    return parts.groupby(level=0).sum().sort_values(ascending=False, kind="stable")


def apply_counts(
    columns: Sequence[Column], counts: Mapping[str, pd.Series], vocabulary_limits: VocabularyLimits
) -> tuple[Column, ...]:
    """Set each counted column's vocabulary. A history's items count toward its `of` column."""

    def set_vocabulary(column: Column) -> Column:
        if column.name not in counts or not isinstance(column, Category):
            return column
        own = column.with_counts(counts[column.name], vocabulary_limits)
        if (joined := add_history_counts(column, columns, counts)) is counts[column.name]:
            return own
        shared = column.with_counts(joined, vocabulary_limits)
        return replace(shared, missing_rate=own.missing_rate, histogram=())

    return tuple(map(set_vocabulary, columns))
