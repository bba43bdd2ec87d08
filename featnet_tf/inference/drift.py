"""Comparing each column's distribution in some rows with that in training."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from featnet_tf.columns import Column, Number
from featnet_tf.columns.base import HISTOGRAM_BINS
from featnet_tf.exceptions import DataWarning
from featnet_tf.preprocessing.encoder import Encoder

MIN_ROWS = 50
DRIFT_THRESHOLD = 0.15

_BROKEN_MISSING_INCREASE, _BROKEN_DISTANCE, _BROKEN_NEW_FRACTION = 0.5, 0.6, 0.9
_MIN_CONTINUOUS_KNOTS = 32


class DriftMonitor:
    """Accumulates each field's missing rate and histogram, batch by batch."""

    def __init__(self, encoder: Encoder) -> None:
        self._parts, self.row_count = encoder.parts, 0
        self._time_column = encoder.schema.time
        sizes = {key: len(part.columns) for key, part in self._parts.items()}
        self._missing = {key: np.zeros(size) for key, size in sizes.items()}
        self._histograms = {key: np.zeros((size, HISTOGRAM_BINS)) for key, size in sizes.items()}
        self._value_counts = dict.fromkeys(sizes, 0)

    def add(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Count one batch."""
        for key, part in self._parts.items():
            is_missing, histograms = part.find_missing(inputs[key]), self._histograms[key]
            self._missing[key] += np.count_nonzero(is_missing, axis=0)
            self._value_counts[key] += len(is_missing)
            if (bins := part.compute_bins(inputs[key])) is not None:
                indices = (bins + HISTOGRAM_BINS * np.arange(len(histograms)))[~is_missing]
                histograms += np.bincount(indices, minlength=histograms.size).reshape(
                    -1, HISTOGRAM_BINS
                )
        self.row_count += len(next(iter(inputs.values())))

    def create_report(self) -> pd.DataFrame:
        """Return the table that `report_drift` describes."""
        rows = {
            column.name: self._compare(column, missing / max(self._value_counts[key], 1), counts)
            for key, part in self._parts.items()
            for column, missing, counts in zip(
                part.columns, self._missing[key], self._histograms[key], strict=True
            )
        }
        report = pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")
        return report.sort_values("drift", ascending=False, kind="stable")

    def _compare(self, column: Column, missing: float, counts: np.ndarray) -> dict[str, object]:
        expected_missing = np.nan if column.missing_rate is None else column.missing_rate
        increase = np.nan_to_num(missing - expected_missing)
        distance, drift = np.nan, increase - 1 / self.row_count**0.5
        is_broken = increase > _BROKEN_MISSING_INCREASE
        if column.histogram and (total := counts.sum()):
            expected = np.pad(column.histogram, (0, HISTOGRAM_BINS - len(column.histogram)))
            distance = np.abs(counts / total - expected).sum() / 2
            excess = distance - np.sqrt(expected * (1 - expected) / total).sum() / 2  # less noise
            if isinstance(column, Number):
                is_extreme = counts[[0, -1]].sum() == total
                is_out_of_range = is_extreme and len(column.knots) >= _MIN_CONTINUOUS_KNOTS
            else:
                is_out_of_range = counts[expected == 0].sum() > _BROKEN_NEW_FRACTION * total
            # One user's candidates, or one day's rows, hold a column constant at a normal value.
            if column.name != self._time_column and (counts.max() < total or is_out_of_range):
                drift = max(drift, excess)
                is_broken |= (
                    excess > _BROKEN_DISTANCE if isinstance(column, Number) else is_out_of_range
                )
        return {
            "kind": column.kind,
            "training_missing_rate": expected_missing,
            "missing_rate": missing,
            "distance": distance,
            "drift": max(drift, 0.0),
            "status": "broken" if is_broken else "drifted" if drift > DRIFT_THRESHOLD else "stable",
        }

    def warn(self) -> None:
        """Warn about each column that has drifted."""
        if self.row_count >= MIN_ROWS:
            report = self.create_report()
            for name, row in report[report.status != "stable"].iterrows():
                message = f"{describe_drift(name, row)}. Check its source, or `extend` the model."
                warnings.warn(message, DataWarning, stacklevel=1)


def describe_drift(name: str, row: pd.Series) -> str:
    """Return a sentence about one row of the report."""
    if row.distance > row.missing_rate - row.training_missing_rate:
        return f"Column {name!r} has drifted: {row.distance:.0%} of its distribution has moved"
    return (
        f"Column {name!r} is {row.missing_rate:.0%} unknown or missing, against "
        f"{row.training_missing_rate:.0%} in training"
    )
