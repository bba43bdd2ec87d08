"""Numeric columns, encoded as a position among the training quantiles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import tensorflow as tf

from featnet_tf.columns.base import (
    HISTOGRAM_BINS,
    Column,
    ColumnEncoder,
    VocabularyLimits,
    bin_values,
)
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.number_formats import FORMATS
from featnet_tf.layers.embedding.numeric import MISSING, NumberEmbedding
from featnet_tf.types import Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.tf_function import TracedFunction

_QUANTILES = np.linspace(0, 1, 33)
_BLOCK_VALUES = 1 << 18  # bounds the temporaries on a large table


@dataclass(frozen=True, kw_only=True)
class Number(Column):
    """One quantity a row.

    Attributes:
        knots: Ascending quantiles. A value is encoded by its position among them.
        format: One of `number_formats.FORMATS`, for text with separators or symbols.
        invalid_as_missing: Whether other text is read as missing, and not as an error.
    """

    kind = "number"
    options = ("format", "invalid_as_missing")
    knots: tuple[float, ...] = field(repr=False)
    format: str | None = None
    invalid_as_missing: bool = False

    def __post_init__(self) -> None:
        if self.format is not None:
            validation.validate_choice("format", self.format, FORMATS)

    def read(self, cells: ArrowColumn) -> np.ndarray:
        """Return the values as float32, with NaN if missing."""
        return cells.to_scalars().to_numbers(self.format, self.invalid_as_missing)

    def discretize(self, cells: ArrowColumn) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield bin_values(self.read(cells))

    @classmethod
    def learn(cls, cells: ArrowColumn, vocabulary_limits: VocabularyLimits, **fields: Any) -> Self:
        values = cls(name=cells.name, knots=(), **fields).read(cells)
        fields["missing_rate"] = float(np.isnan(values).mean())
        values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
        # Quantiles of the distinct values keep the tail of a mostly zero column apart.
        knots = [
            ordered[np.round(_QUANTILES * (len(ordered) - 1)).astype(int)]
            for ordered in (values, np.unique(values))
        ]
        distinct, sample = np.unique(knots), values[:: 1 + len(values) // _BLOCK_VALUES]
        positions = np.interp(sample, distinct, np.linspace(0, 1, len(distinct)))
        histogram = np.bincount(_to_bins(positions)) / len(sample)
        fields |= {"knots": tuple(distinct.tolist()), "histogram": tuple(histogram.tolist())}
        return cls(name=cells.name, **fields)

    def summarize(self) -> str:
        return f"{self.knots[0]:.4g} to {self.knots[-1]:.4g}"

    def get_median(self) -> float:
        """Return about the median of the training values."""
        index = np.searchsorted(np.cumsum(self.histogram), 0.5) if self.histogram else 16
        return self.knots[math.ceil(index / (HISTOGRAM_BINS - 1) * (len(self.knots) - 1) - 0.1)]

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        return rng.choice([*self.knots, np.nan], rows).tolist()


def _to_bins(positions: np.ndarray) -> np.ndarray:
    """Bin positions in [0, 1]. The offset keeps a knot from lying on the edge of a bin."""
    return (positions * (HISTOGRAM_BINS - 1) + 0.0037).astype(np.int32)


class NumberEncoder(ColumnEncoder[Number]):
    """Floats `[B]` for each column, to positions in [0, 1] among the column's knots, `[B, M]`."""

    is_grouped = True

    def __init__(self, columns: Sequence[Number], by_name: Mapping[str, Column]) -> None:
        super().__init__(columns, by_name)
        self.offsets = np.zeros(len(columns), np.float32)
        self._by_name = {column.name: column for column in columns}
        counts = np.array([len(column.knots) for column in columns])
        self._knots = np.full((len(columns), counts.max() + 1), np.inf)  # [M, knots + 1]
        for row, column in zip(self._knots, columns, strict=True):
            row[: len(column.knots)] = column.knots
        self._highest = np.array([[column.knots[-1]] for column in columns])  # [M, 1]
        self._steps = np.maximum(counts - 1.0, 1)[:, None]  # [M, 1]
        self._traced = TracedFunction(self._compute_positions, tf.TensorSpec([len(columns), None]))

    def get_request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None], tf.float32)

    def get_encoded_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, len(self.columns)], tf.float32)

    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        return self._by_name[cells.name].read(cells)

    def from_request(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return self._compute_positions(tf.stack(tensors))

    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        values = np.stack([self.to_request(column) for column in cells])  # [M, N]
        chunks = np.array_split(values, 1 + values.size // _BLOCK_VALUES, axis=1)
        return np.concatenate([self._traced(chunk) for chunk in chunks])

    def _compute_positions(self, values: Tensor) -> tf.Tensor:
        values = tf.cast(values, tf.float64)  # [M, B]; two float32s can differ by more than one
        missing, lowest = tf.math.is_nan(values), self._knots[:, :1]
        values = tf.minimum(tf.maximum(tf.where(missing, lowest, values), lowest), self._highest)
        below = tf.searchsorted(self._knots, values, side="right") - 1
        left, right = (tf.gather(self._knots, index, batch_dims=1) for index in (below, below + 1))
        positions = (tf.cast(below, tf.float64) + (values - left) / (right - left)) / self._steps
        return tf.transpose(tf.where(missing, MISSING, tf.cast(positions, tf.float32)))  # [B, M]

    def create_embedding(self, **options: Any) -> NumberEmbedding:
        return NumberEmbedding(len(self.columns), **options)

    def get_known_values(self, index: int) -> tuple[Sequence[object], np.ndarray]:
        knots = self.columns[index].knots
        return knots, np.linspace(0, 1, len(knots), dtype=np.float32)[:, None]

    def compute_bins(self, encoded: np.ndarray) -> np.ndarray:
        return _to_bins(encoded)

    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        return encoded == MISSING
