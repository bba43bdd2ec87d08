"""The interfaces that each column type implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.data.arrow_column import (
    ArrowColumn,
)

HISTOGRAM_BINS = 33


@dataclass(frozen=True)
class VocabularyLimits:
    """The minimum count and the maximum number of the keys that get their own embedding."""

    min_count: int
    max_vocabulary: int

    def apply(self, counts: pd.Series) -> tuple[str, ...]:
        """Return the keys to keep, from counts in descending order."""
        return tuple(counts.index[counts >= self.min_count][: self.max_vocabulary])


@dataclass(frozen=True, kw_only=True)
class Column:
    """A column of the table.

    Attributes:
        name: Its name in the table.
        reason: Why this type was chosen. It is display text, and is not compared.
        alternative: If the type is uncertain, the `Schema.infer` argument that reverses it.
        missing_rate: The expected fraction of missing or unknown values in new rows.
        histogram: The distribution of the known training values over the encoder's bins.
        options: The attributes that a user may set in a schema file.
    """

    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()
    name: str
    reason: str = field(default="", compare=False)
    alternative: str | None = field(default=None, compare=False)
    missing_rate: float | None = field(default=None, compare=False, repr=False)
    histogram: tuple[float, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def learn(cls, cells: ArrowColumn, vocabulary_limits: VocabularyLimits, **fields: Any) -> Self:
        """Create the column from its training values."""
        return cls(name=cells.name, **fields)

    def summarize(self) -> str:
        """Return a short description of the learned state."""
        return ""

    def discretize(self, cells: ArrowColumn) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row indices and non-negative integer codes, for the label leakage test."""
        yield from ()

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        """Generate synthetic values of this column, for validating an export."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Ignored(Column):
    """A column that the model does not read, and that need not be there when scoring."""

    kind = "ignored"


@dataclass(frozen=True)
class ColumnSpec:
    """A column type, the reason for it, and the override to suggest if it is uncertain."""

    kind: type[Column]
    reason: str
    alternative: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def learn(self, cells: ArrowColumn, vocabulary_limits: VocabularyLimits) -> Column:
        return self.kind.learn(
            cells,
            vocabulary_limits,
            reason=self.reason,
            alternative=self.alternative,
            **self.options,
        )


def bin_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return row indices and quantile bins, with bin 0 for NaN, as `discretize` yields them."""
    ordered = np.sort(values[~np.isnan(values)])
    edges = np.union1d(*(x[:: 1 + len(x) // 64] for x in (ordered, np.unique(ordered))))
    return np.arange(len(values)), np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))


class ColumnEncoder[C: Column](ABC):
    """Encodes columns of one type as one input of the model.

    `from_request` takes the tensors that a client sends and `from_cells` takes a table's cells.
    Both must end in the same TensorFlow code: that is what makes the export agree with `predict`.

    Attributes:
        input_columns: The names of the columns that those two take, in order.
    """

    # Whether all columns of the type share one encoder, and so one lookup.
    is_grouped: ClassVar[bool] = False
    # What the encoded values of each column of a group start at.
    offsets: np.ndarray

    def __init__(self, columns: Sequence[C], by_name: Mapping[str, Column]) -> None:
        self.columns, self.input_columns = columns, [column.name for column in columns]

    @abstractmethod
    def get_request_spec(self) -> tf.TensorSpec:
        """Return the spec of the tensor that a client sends for each column."""

    @abstractmethod
    def get_encoded_spec(self) -> tf.TensorSpec:
        """Return the spec of the model's input."""

    @abstractmethod
    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        """Convert one column to the array that a client sends."""

    @abstractmethod
    def from_request(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """Encode one tensor for each column."""

    @abstractmethod
    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        """Encode the cells of each column."""

    @abstractmethod
    def create_embedding(self, **options: Any) -> keras.layers.Layer:
        """Create the layer that maps the encoded tensor to `[B, columns, D]`."""

    @abstractmethod
    def get_known_values(self, index: int) -> tuple[Sequence[object], np.ndarray]:
        """Return one column's known values, and their encoding in an encoder of it alone."""

    @abstractmethod
    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        """Return whether each value is unknown or missing, `[values, columns]`."""

    def compute_bins(self, encoded: np.ndarray) -> np.ndarray | None:
        """Return the histogram bin of each value, `[B, columns]`, if the type has histograms."""
        return None

    def get_slice(self, name: str) -> slice:
        """Return the part of an encoded row that comes from one of the columns it reads."""
        index = self.input_columns.index(name)
        return slice(index, index + 1) if self.is_grouped else slice(None)

    def get_resources(self) -> list[tf.lookup.StaticHashTable]:
        """Return the lookup tables that an export must track."""
        return []
