"""Timestamp columns, encoded as an hour, a weekday and, for dates, a quantile of the date."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import tensorflow as tf

from featnet_tf.columns.base import Column, ColumnEncoder, VocabularyLimits, bin_values
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.timestamps import LAYOUTS, NAIVE, detect_zone, parse_text, read_times
from featnet_tf.exceptions import DataError
from featnet_tf.layers.embedding.categorical import SummedEmbedding
from featnet_tf.types import Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.tf_function import TracedFunction

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY = 86_400
_MIN_DATE_SPAN = 730 * _DAY  # times over a longer span are not those of the logged events
_FINE_BINS_PER_COARSE = 6
_QUANTILES = np.linspace(0, 1, 4 * _FINE_BINS_PER_COARSE + 1)[1:-1]


@dataclass(frozen=True, kw_only=True)
class Timestamp(Column):
    """A point in time. The model reads its hour and weekday in UTC.

    Attributes:
        layout: One of `timestamps.LAYOUTS`, for ambiguous formats.
        zone: Whether the training values had no time zone or a UTC offset, if that is known.
        boundaries: For dates, such as a birth date, the quantiles that the model also reads.
    """

    kind = "timestamp"
    options = ("layout",)
    layout: str | None = None
    zone: str | None = None
    boundaries: tuple[float, ...] = field(default=(), repr=False)

    @classmethod
    def learn(cls, cells: ArrowColumn, vocabulary_limits: VocabularyLimits, **fields: Any) -> Self:
        if (layout := fields.get("layout")) is not None:
            validation.validate_choice("layout", layout, LAYOUTS)
        seconds = read_times(cells, layout)
        fields |= {"missing_rate": float(np.isnan(seconds).mean()), "zone": detect_zone(cells)}
        if len(known := seconds[~np.isnan(seconds)]):
            quantiles = np.quantile(known, _QUANTILES, method="lower")
            if np.ptp(quantiles) > _MIN_DATE_SPAN or not (known % _DAY).any():
                fields["boundaries"] = tuple(quantiles.tolist())
        return cls(name=cells.name, **fields)

    def read(self, cells: ArrowColumn) -> np.ndarray:
        """Return the seconds since 1970, or raise if a time zone would shift every hour."""
        if self.zone and detect_zone(cells) not in (None, self.zone):
            raise DataError(
                f"Column {self.name!r} had {self.zone} times in training, and now has "
                f"{detect_zone(cells)} times, so its hours would shift. Use the training format."
            )
        return read_times(cells, self.layout)

    def discretize(self, cells: ArrowColumn) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield bin_values(read_times(cells, self.layout))

    def summarize(self) -> str:
        return "date, hour and weekday" if self.boundaries else "hour and weekday"

    def draw(self, rng: np.random.Generator, rows: int) -> list[object]:
        times = rng.integers(2**31, size=rows).astype("M8[s]")
        return np.datetime_as_string(times, timezone="UTC").tolist()


class TimestampEncoder(ColumnEncoder[Timestamp]):
    """Text `[B]` to the rows of an hour, a weekday and any date bins, `[B, 2]` or `[B, 4]`."""

    def __init__(self, columns: Sequence[Timestamp], by_name: Mapping[str, Column]) -> None:
        super().__init__(columns, by_name)
        (self._column,) = columns
        bin_count = len(self._column.boundaries) + 1
        date_sizes = [bin_count, bin_count // _FINE_BINS_PER_COARSE] if bin_count > 1 else []
        # Each part has a range of rows: unknown, missing, then its values.
        self._sizes = [2 + size for size in (24, 7, *date_sizes)]
        self._missing_rows = np.cumsum([1, *self._sizes[:-1]], dtype=np.int32)
        self._traced = TracedFunction(self._encode_seconds, tf.TensorSpec([None], tf.float64))

    def get_request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None], tf.string)

    def get_encoded_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, len(self._sizes)], tf.int32)

    def to_request(self, cells: ArrowColumn) -> np.ndarray:
        seconds = np.floor(self._column.read(cells))
        text = np.datetime_as_string(np.nan_to_num(seconds).astype(np.int64).astype("M8[s]"))
        return np.where(np.isnan(seconds), "", text).astype(object)

    def from_request(self, tensors: Sequence[Tensor]) -> Tensor:
        # An error would fail every request in a server-side batch, and echo the value to them.
        seconds = parse_text(tensors[0], self._column.layout, self._column.zone == NAIVE)
        return self._encode_seconds(tf.where(tf.math.is_inf(seconds), np.float64("nan"), seconds))

    def from_cells(self, cells: Sequence[ArrowColumn]) -> np.ndarray:
        return self._traced(self._column.read(cells[0]))

    def _encode_seconds(self, seconds: Tensor) -> Tensor:
        is_missing = tf.math.is_nan(seconds)
        seconds = tf.floor(tf.where(is_missing, tf.zeros_like(seconds), seconds))
        parts = [seconds // 3600 % 24, (seconds // _DAY + 3) % 7]  # 1970 began on a Thursday
        if self._column.boundaries:
            bins = tf.searchsorted(np.array(self._column.boundaries), seconds)
            parts += [bins, bins // _FINE_BINS_PER_COARSE]
        indices = tf.stack([tf.cast(part, tf.int32) for part in parts], axis=1)
        return self._missing_rows + tf.where(is_missing[:, None], 0, 1 + indices)

    def create_embedding(self, **options: Any) -> SummedEmbedding:
        return SummedEmbedding(self._sizes, **options)

    def get_known_values(self, index: int) -> tuple[Sequence[object], np.ndarray]:
        days, hours = np.array(list(itertools.product(range(7), range(24)))).T
        names = [f"{_WEEKDAYS[day]} {hour:02}:00" for day, hour in zip(days, hours, strict=True)]
        latest_bins = [np.full_like(days, size - 3) for size in self._sizes[2:]]
        return names, self._missing_rows + 1 + np.stack([hours, days, *latest_bins], axis=1)

    def find_missing(self, encoded: np.ndarray) -> np.ndarray:
        return encoded[:, :1] == self._missing_rows[0]
