"""Inferring whether text or numbers are timestamps."""

import numpy as np
import pyarrow as pa

from featnet_tf.columns import ColumnSpec, Ignored, Timestamp
from featnet_tf.data.arrow_column import ArrowColumn, compute_match_fraction
from featnet_tf.data.timestamps import find_matching_layouts, parse_times, sample_values
from featnet_tf.schema.inference.integers import LOW_CARDINALITY
from featnet_tf.schema.inference.name_hints import get_name_hint, is_time_name

_DATE_LIKE = r"(?i)\d[-/.]\d\d?[-/.]\d|\d[-/ ][a-z]{3,9}[-/ ]\d|[a-z]\.? \d\d?,? \d{4}|^\d{8}T"
_MIN_ORDERED_ROWS, _ORDER_SAMPLE_SIZE, _MIN_RANK_CORRELATION = 100, 10_000, 0.9
_YEAR = 365.25 * 86_400
_UNAMBIGUOUS_DATE = r"\b(19|20)\d\d\b.*\d:\d\d|^\d{4}-\d\d-\d\d$"


def infer_text_timestamp(cells: ArrowColumn, distinct: pa.Array) -> ColumnSpec | None:
    """Choose the kind of a column of text, if it holds dates."""
    is_certain = compute_match_fraction(distinct[:1000], _UNAMBIGUOUS_DATE) > 0.9
    is_named_as_key = get_name_hint(cells.name) in ("id", "category")
    if is_named_as_key and not (is_certain or is_time_name(cells.name)):
        return None  # a version may be 2027.1.3
    if compute_match_fraction(distinct[:1000], _DATE_LIKE) <= 0.5:
        return None
    found = _infer_timestamp(cells, "timestamps")
    if not found and is_certain:
        return ColumnSpec(Ignored, "timestamps, of which some cannot be read", "categorical")
    return found


def infer_numeric_timestamp(cells: ArrowColumn, numbers: np.ndarray) -> ColumnSpec | None:
    """Choose the kind of a column of numbers, if they are dates."""
    may_be = _may_be_epoch_time(cells, numbers[np.isfinite(numbers)])
    return _infer_timestamp(cells, "numbers that read as dates", "numeric") if may_be else None


def infer_time_role(cells: ArrowColumn) -> ColumnSpec:
    """Choose the kind of the column that puts the rows in order. A count of days is no feature."""
    found = _infer_timestamp(cells, "the rows' time")
    return found or ColumnSpec(Ignored, "the rows' time, which is not a date")


def is_time_ordered(seconds: np.ndarray) -> bool:
    """Return whether rows with these times are sorted by them, or nearly so, either way."""
    seconds = seconds[:: 1 + len(seconds) // _ORDER_SAMPLE_SIZE]
    if len(seconds) < _MIN_ORDERED_ROWS or np.isnan(seconds).any() or not np.ptp(seconds):
        return False
    ranks = np.searchsorted(np.sort(seconds), seconds)
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _MIN_RANK_CORRELATION)


def _infer_timestamp(
    cells: ArrowColumn, reason: str, alternative: str | None = None
) -> ColumnSpec | None:
    layouts = find_matching_layouts(cells)
    if len(layouts) > 1:
        return ColumnSpec(Ignored, "dates with day and month in either order: set a `layout`")
    if not layouts:
        return None
    years = 1970 + parse_times(sample_values(cells), layouts[0]) / _YEAR
    years = years[~np.isnan(years)]
    if not len(years) or not 1900 < np.median(years) < 2100:
        return None
    return ColumnSpec(Timestamp, reason, alternative, {"layout": layouts[0]})


def _may_be_epoch_time(cells: ArrowColumn, values: np.ndarray) -> bool:
    """Whether numbers are of a size and a name, or else spread, that seconds since 1970 have."""
    if not len(values := values[values > 0]):
        return False
    low, high = values.min(), values.max()
    if is_time_name(cells.name):
        is_days = 36_000 < low < high < min(low + 3660, 55_000)  # as a spreadsheet counts them
        return bool(is_days or low > 5e8 or 1e7 < low <= high < 1e8)
    ticks = 1000.0 ** np.floor(np.log10(high / 9e8) / 3)
    is_recent = ticks >= 1 and low / ticks > 1e9 and high / ticks < 2.2e9
    is_span = 7200 < (high - low) / ticks < 10 * _YEAR
    is_free = get_name_hint(cells.name) is None and is_recent and is_span
    return is_free and len(np.unique(values[:1000])) > max(LOW_CARDINALITY, len(values[:1000]) / 2)
