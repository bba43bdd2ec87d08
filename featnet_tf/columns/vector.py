"""Vector columns: a fixed number of floats per row, standardized and clipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from featnet_tf.columns.base import Column, ColumnEncoder, VocabularyLimits, bin_values
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.exceptions import DataError
from featnet_tf.layers.embedding.numeric import VectorEmbedding
from featnet_tf.types import Tensor
from featnet_tf.utils.tf_function import TracedFunction

_MAX_Z_SCORE = 6.0
_MAX_TESTED_ELEMENTS = 256  # for label leakage


@dataclass(frozen=True, kw_only=True)
class Vector(Column):
    """A fixed number of quantities a row, such as an embedding made upstream.

    Attributes:
        center: The median of each element.
        scale: The typical distance of each element from its center.
    """

    kind = "vector"
    center: tuple[float, ...] = field(repr=False)
    scale: tuple[float, ...] = field(repr=False)

    @classmethod
    def learn(cls, cells: ArrowColumn, vocabulary_limits: VocabularyLimits, **fields: Any) -> Self:
        cells = cells.to_number_lists()
        lengths = cells.lengths
        width = int(np.bincount(lengths[lengths > 0], minlength=2)[1:].argmax()) + 1
        values = pd.DataFrame(read_vectors(cells, width), dtype=np.float64)  # [N, width]
        values = values.where(np.isfinite(values))
        fields["missing_rate"] = float(values.isna().all(axis=1).mean())
        center = values.median().fillna(0)
        distances = (values - center).abs()
        scale = distances.where(distances > 0).quantile(0.68, interpolation="lower").fillna(1)
        return cls(name=cells.name, center=tuple(center), scale=tuple(scale), **fields)

    def discretize(self, cells: ArrowColumn) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield from map(bin_values, read_vectors(cells, len(self.center)).T[:_MAX_TESTED_ELEMENTS])

    def summarize(self) -> str:
        return f"length {len(self.center)}"

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        return rng.normal(self.center, self.scale, (rows, len(self.center))).tolist()


class VectorEncoder(ColumnEncoder[Vector]):
    """Floats `[B, width]`, standardized and clipped. A missing element reads as the median."""

    def get_request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, len(self.columns[0].center)], tf.float32)

    def get_encoded_spec(self) -> tf.TensorSpec:
        return self.get_request_spec()

    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        return read_vectors(cells, len(self.columns[0].center))

    def from_request(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        (column,), (vectors,) = self.columns, tensors
        # A session does not check what it is fed, and a vector of one element would broadcast.
        vectors = tf.reshape(vectors, [tf.shape(vectors)[0], len(column.center)])
        return _standardize(vectors, column.center, column.scale)

    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        (column,) = self.columns
        return _traced_standardized(self.to_request(cells[0]), column.center, column.scale)

    def create_embedding(self, **options: Any) -> VectorEmbedding:
        return VectorEmbedding(len(self.columns[0].center), **options)

    def get_known_values(self, index: int) -> tuple[Sequence[object], np.ndarray]:
        raise DataError(f"Column {self.columns[0].name!r} holds vectors: it has no set of values.")

    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        return np.abs(encoded).max(axis=1, keepdims=True) == 0


def _standardize(vectors: tf.Tensor, center: Tensor, scale: Tensor) -> tf.Tensor:
    vectors = (vectors - center) / scale
    vectors = tf.where(tf.math.is_nan(vectors), 0.0, vectors)
    return tf.clip_by_value(vectors, -_MAX_Z_SCORE, _MAX_Z_SCORE)


_traced_standardized = TracedFunction(_standardize, *[tf.TensorSpec(None)] * 3)


def read_vectors(cells: ArrowColumn, width: int) -> np.ndarray:
    """Return float32 `[N, width]`, with NaN throughout a missing or empty vector."""
    cells = cells.to_number_lists()
    present = cells.lengths > 0
    wrong = present & (cells.lengths != width)
    if wrong.any():
        raise DataError(
            f"Column {cells.name!r} should hold vectors of length {width}, but has one of length "
            f"{cells.lengths[wrong][0]} in row {wrong.argmax() + 1}. Give them all one length, "
            "or list the column under `categorical` if its items are ids."
        )
    vectors = np.full((len(present), width), np.nan, np.float32)
    vectors[present] = cells.to_numbers().reshape(-1, width)
    return vectors
