"""Parsing timestamps of any format to seconds since 1970, in UTC. One without a zone is in UTC too.

Text is parsed in TensorFlow, so that an export reads it as training did. A missing value gives NaN,
and an invalid one gives infinity.
"""

from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from featnet_tf.data.arrow_column import MISSING_MARKERS, ArrowColumn, compute_match_fraction
from featnet_tf.exceptions import DataError
from featnet_tf.utils.tf_function import TEXT, TracedFunction

# What a format leaves ambiguous: the order in 05/06/2027, and whether 27050613 ends in an hour.
DAY_FIRST, MONTH_FIRST, WITH_HOUR = LAYOUTS = ("day/month", "month/day", "date and hour")

NAIVE, OFFSET = "naive", "UTC offset"

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_LENGTHS = np.array([0.0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0])
_MONTH, _WEEKDAY = rf"({'|'.join(_MONTHS)})[a-z]*\.?", r"(?:[a-z]{3,9}, )?"
_SLASHED = r"^(\d\d?)[-/](\d\d?)[-/](\d{4}|\d\d)"
# Each rewrites one format of a date as "year|month|day|", and leaves the time after it.
_LAYOUT_DATES = {
    None: [],
    DAY_FIRST: [(_SLASHED, r"\3|\2|\1|")],
    MONTH_FIRST: [(_SLASHED, r"\3|\1|\2|")],
    WITH_HOUR: [(r"^(\d\d|(?:19|20)\d\d)(\d\d)(\d\d)(\d\d)(?:\.0)?$", r"\1|\2|\3| \4")],
}
_DATES = [
    (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1|\2|\3|"),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3|\2|\1|"),
    (rf"^{_WEEKDAY}(\d\d?)[-/ ]{_MONTH}[-/ ](\d{{4}}|\d\d)", r"\3|\2|\1|"),
    (rf"^{_WEEKDAY}{_MONTH} (\d\d?),? (\d{{4}})", r"\3|\1|\2|"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)?)?(?:\.0|z)?$", r"\1|\2|\3| \4:\5:\6"),
]
_WITH_TIME = (
    rf"^(\d{{2,4}}\|(?:\d\d?|{'|'.join(_MONTHS)})\|\d\d?)\|"
    r"(?:[ t:,]+(\d{0,2})(?::(\d{0,2})(?::(\d{0,2}(?:\.\d+)?))?)?)? ?([ap]m)?"
    r" ?(?:z|utc|gmt)? ?(?:([+-])(\d\d):?(\d\d)?)?$"
)
_PARTS = r"\1|0\2|0\3|0\4|\60\7|\60\8|\5"  # a group that did not match is empty
_NUMBER = r"-?\d{1,20}(\.\d+)?(e\+?\d\d?)?"
_MISSING_MARKERS = [*MISSING_MARKERS, "nat", "0000-00-00", "0000-00-00 00:00:00"]
_SAMPLE = 5000
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def parse_text(text: tf.Tensor, layout: str | None, ignore_offsets: bool = False) -> tf.Tensor:
    """Return the seconds of each text, `[B]`. With `ignore_offsets`, of its local time."""
    text = dated = tf.strings.lower(tf.strings.strip(text))
    for pattern, rewrite in (*_LAYOUT_DATES[layout], *_DATES):
        dated = tf.strings.regex_replace(dated, pattern, rewrite)
    is_date = tf.strings.regex_full_match(dated, _WITH_TIME)
    template = _PARTS.replace(r"\60\7|\60\8", "0|0") if ignore_offsets else _PARTS
    parts = tf.strings.regex_replace(tf.where(is_date, dated, "00|1|1|"), _WITH_TIME, template)
    dates = _combine_parts(
        *tf.unstack(tf.reshape(tf.strings.split(parts, "|").values, [-1, 9]), axis=1)
    )
    numbers = tf.where(tf.strings.regex_full_match(text, _NUMBER), text, "inf")
    numbers = tf.where(tf.reduce_any(text[:, None] == _MISSING_MARKERS, axis=1), "nan", numbers)
    return tf.where(is_date, dates, _convert_numbers(tf.strings.to_number(numbers, tf.float64)))


def _combine_parts(year: tf.Tensor, month: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    named = tf.reduce_sum(tf.cast(month[:, None] == _MONTHS, tf.int32) * tf.range(1, 13), axis=1)
    month = tf.where(named > 0, tf.strings.as_string(named), month)
    *others, half = others  # type: ignore[assignment]
    numbers = tf.strings.to_number(tf.stack([year, month, *others]), tf.float64)
    year, month, day, hour, minute, second, zone_hours, zone_minutes = tf.unstack(numbers)
    length = tf.gather(_LENGTHS, tf.cast(tf.minimum(month, 13), tf.int32))
    is_leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))
    length -= tf.cast((month == 2) & ~is_leap, tf.float64)
    max_hour = tf.where(half == "", 23 + tf.cast(minute + second == 0, tf.float64), 12)
    is_real = (day >= 1) & (day <= length) & (hour <= max_hour) & (minute < 60) & (second < 61)
    is_real &= (tf.abs(zone_hours) <= 14) & (tf.abs(zone_minutes) < 60)

    hour = tf.where(half == "", hour, hour % 12 + 12 * tf.cast(half == "pm", tf.float64))
    year = tf.where(year < 100, (year + 30) % 100 + 1970, year)
    year, month = (
        year + (month - 3) // 12,
        (month - 3) % 12,
    )  # from March, so that a leap day is last
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day
    hours = (days - 719_469) * 24 + hour - zone_hours
    return tf.where(is_real, (hours * 60 + minute - zone_minutes) * 60 + second, np.inf)


def _convert_numbers(numbers: tf.Tensor) -> tf.Tensor:
    """Infer the unit, from days to nanoseconds, by magnitude. Values up to 0 are missing."""
    seconds = numbers
    for least, ticks in ((1e11, 1e3), (1e14, 1e6), (1e17, 1e9)):
        seconds = tf.where(numbers >= least, numbers / ticks, seconds)
    seconds = tf.where(numbers < 1e8, tf.constant(np.inf, tf.float64), seconds)
    is_days = (numbers > 2e4) & (numbers < 1e5)
    seconds = tf.where(is_days, tf.round((numbers - 25_569) * 86_400), seconds)
    return tf.where(numbers <= 0, tf.constant(np.nan, tf.float64), seconds)


def parse_times(cells: ArrowColumn, layout: str | None) -> np.ndarray:
    """Return the seconds of each cell, `[N]`."""
    values = cells.to_scalars().values
    if cells.is_text:
        values = _cast_iso_text(values)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(values.type):
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return ticks.to_numpy(zero_copy_only=False) / _TICKS[values.type.unit]
    if not cells.is_text and layout != WITH_HOUR:
        numbers, others = cells.parse_numbers()
        like_dates = [(numbers >= 19 * 10**n) & (numbers < 21 * 10**n) for n in (6, 10, 12)]
        if not np.any([others, *like_dates]):
            return _parse_numbers(numbers)
    text, codes = cells.dictionary_encode()
    return _get_text_parser(layout)(text)[codes]


def _cast_iso_text(text: pa.Array) -> pa.Array:
    """Parse ISO 8601 with Arrow, which is a hundred times faster than the general parser."""
    for zone in (None, "UTC"):
        try:
            text[:100].cast(pa.timestamp("ns", zone))  # a failing cast is slow
            return text.cast(pa.timestamp("ns", zone))
        except pa.ArrowInvalid:
            continue
    return text


@cache
def _get_text_parser(layout: str | None) -> TracedFunction:
    return TracedFunction(partial(parse_text, layout=layout), TEXT)


_parse_numbers = TracedFunction(_convert_numbers, tf.TensorSpec([None], tf.float64))


def detect_zone(cells: ArrowColumn) -> str | None:
    """Return `NAIVE` or `OFFSET`, or None for UTC, dates and numbers, which suit either."""
    values = sample_values(cells).values
    if pa.types.is_timestamp(values.type):
        values = values[:: 1 + len(values) // 50].cast(pa.large_string())
    if not pa.types.is_large_string(values.type):
        return None
    if compute_match_fraction(
        values, r"(?i):\d\d(\.\d+)? ?([ap]m|utc|gmt)? ?[+-](0[1-9]|1\d|00:?[1-5])"
    ):
        return OFFSET
    times = values.filter(pc.invert(pc.match_substring_regex(values, r"\b00:00(:00)?(\.0+)?$")))
    return (
        NAIVE
        if compute_match_fraction(times, r"(?i)[ t]\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?\s*$")
        else None
    )


def read_times(cells: ArrowColumn, layout: str | None) -> np.ndarray:
    """As `parse_times`, but raise for an invalid timestamp."""
    seconds = parse_times(cells, layout)
    if (bad := np.isinf(seconds)).any():
        raise DataError(
            f"Column {cells.name!r} should hold timestamps, but has {cells.describe(bad)}. Write "
            "them as 2027-05-06 13:45, set the column's `layout` in a schema file, or list it "
            "under `ignore`."
        )
    return seconds


def find_matching_layouts(cells: ArrowColumn) -> list[str | None]:
    """Return the best layout in which a sample is all timestamps, or both of two equal ones."""
    sample = sample_values(cells)

    def fits(layout: str | None) -> bool:
        return not np.isinf(parse_times(sample, layout)).any()

    numbers, _ = sample.parse_numbers()
    # 2027050613 is also a number of seconds, but of a day in 2034.
    if ((numbers > 19e8) & (numbers < 21e8)).any() and fits(WITH_HOUR):
        return [WITH_HOUR]
    return [None] if fits(None) else [layout for layout in LAYOUTS if fits(layout)]


def sample_values(cells: ArrowColumn) -> ArrowColumn:
    """Return a few thousand values from throughout a column, without nulls."""
    values = cells.to_scalars().values.drop_null()
    return ArrowColumn(cells.name, values[:: 1 + len(values) // _SAMPLE])
