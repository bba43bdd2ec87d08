"""Inferring a column's type from its values. Its name only breaks a tie."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featnet_tf.columns import (
    Category,
    CategoryList,
    ColumnSpec,
    Ignored,
    Number,
    Text,
    Timestamp,
    Vector,
)
from featnet_tf.columns.text import UNSPACED_LETTER
from featnet_tf.data import number_formats
from featnet_tf.data.arrow_column import ArrowColumn, compute_match_fraction
from featnet_tf.data.timestamps import find_matching_layouts
from featnet_tf.schema.inference import lists, timestamps
from featnet_tf.schema.inference.integers import LOW_CARDINALITY, classify_integers, is_row_number
from featnet_tf.schema.inference.name_hints import get_name_hint

CONSTANT, ROW_IDENTIFIER = lists.CONSTANT, "row identifier: its values do not repeat"

_MIN_ROW_COUNT = 30  # in fewer rows, values that never repeat are no evidence
_MIN_NUMBER_FRACTION = 0.9
_SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__")  # as pandas names one
_PHRASE = rf"\pL.*\s\S|\S\s+\pL|{UNSPACED_LETTER}{{3}}"
_MACHINE_TEXT = r"^\s*[\[{<]"  # JSON or markup


def apply_type_override(cells: ArrowColumn, argument: str) -> ColumnSpec:
    """Return the type for a column that is listed under `categorical` or `numeric`."""
    reason, is_scalar = f"listed as {argument}", cells.unwrap_singletons().lengths is None
    if argument == "categorical":
        return ColumnSpec(Category if is_scalar else CategoryList, reason)
    if is_scalar and cells.is_text and not _find_number_format(cells):
        is_scalar = lists.find_separator(cells.get_distinct_text()) is None
    return infer_column_options(ColumnSpec(Number if is_scalar else Vector, reason), cells)


def infer_column_options(spec: ColumnSpec, cells: ArrowColumn) -> ColumnSpec:
    """Add the options that a type needs, where the user gave none."""
    options: dict[str, object] = {}
    if issubclass(spec.kind, CategoryList) and spec.kind is not Text:
        options = lists.infer_list_options(cells)
    elif spec.kind is Timestamp and len(layouts := find_matching_layouts(cells)) == 1:
        options = {"layout": layouts[0]}
    elif spec.kind is Number and cells.is_text and cells.lengths is None:
        options = {"format": _find_number_format(cells)}
    return replace(spec, options=options | spec.options)


def infer_column_type(
    cells: ArrowColumn, labels: np.ndarray, is_pandas_category: bool = False
) -> ColumnSpec:
    """Return the type of a column that has no override."""
    cells = cells.unwrap_singletons()
    if is_pandas_category and cells.lengths is None:
        return infer_category(cells, "a pandas category")
    if _SAVED_INDEX.fullmatch(cells.name):
        return ColumnSpec(Ignored, "a saved index", "categorical")
    dtype = cells.values.type
    is_date = cells.lengths is None and (pa.types.is_timestamp(dtype) or pa.types.is_date(dtype))
    if pa.types.is_temporal(dtype) and not is_date:
        return ColumnSpec(Ignored, "durations, times of day or lists of times", "categorical")
    if pa.types.is_nested(dtype):
        return ColumnSpec(Ignored, "nested records")
    if cells.lengths is not None:
        return lists.infer_from_lists(cells.to_lists())
    if pc.count_distinct(cells.values, mode="all").as_py() == 1:
        return ColumnSpec(Ignored, CONSTANT)
    if is_date:
        return ColumnSpec(Timestamp, "timestamps")
    if pa.types.is_boolean(dtype):
        return ColumnSpec(Category, "boolean")
    numbers, is_invalid = cells.parse_numbers()
    if cells.is_text and (spec := _infer_formatted_number(cells)):
        return spec
    if is_invalid.any() or np.isnan(numbers).all():
        return _infer_from_text(cells, numbers, is_invalid)
    if spec := timestamps.infer_numeric_timestamp(cells, numbers):
        return spec
    pattern = r"^\s*(0\d+|\+?\d{16,})\s*$"
    if cells.is_text and compute_match_fraction(cells.values.unique(), pattern):
        return infer_category(cells, "digits with leading zeros, or very many")
    return _infer_from_numbers(cells, numbers, labels)


def infer_category(cells: ArrowColumn, reason: str, alternative: str | None = None) -> ColumnSpec:
    """Return a category, unless the column is constant or identifies the row."""
    if len(inexact := cells.find_inexact_floats()):
        reason = f"ids that a {inexact.dtype} has rounded: read them as text or integers"
        return ColumnSpec(Ignored, reason, "numeric")
    counts = cells.count_keys()
    if len(counts) == 1:
        return ColumnSpec(Ignored, CONSTANT)
    if is_row_identifier(counts):
        return ColumnSpec(Ignored, ROW_IDENTIFIER, "categorical")
    return ColumnSpec(Category, reason, alternative)


def is_row_identifier(counts: pd.Series) -> bool:
    """Return whether keys with these counts almost never repeat."""
    counts = counts.drop("", errors="ignore")
    return bool(len(counts) >= max(_MIN_ROW_COUNT, 0.99 * counts.sum()))


def _find_number_format(cells: ArrowColumn) -> str | None:
    """Return the format of text that is numbers with separators or symbols."""
    text = cells.get_distinct_text()[:5000]
    if number_formats.has_thousands_points(text):
        return number_formats.DECIMAL_COMMA
    fractions = {
        name: pc.mean(number_formats.match_format(text, name)).as_py() or 0
        for name in number_formats.FORMATS
    }
    best = max(fractions, key=fractions.__getitem__)
    plain_fraction = 1 - ArrowColumn(cells.name, text).parse_numbers()[1].mean() if len(text) else 1
    return best if fractions[best] >= max(_MIN_NUMBER_FRACTION, plain_fraction + 1e-9) else None


def _infer_formatted_number(cells: ArrowColumn) -> ColumnSpec | None:
    text = cells.get_distinct_text()
    if not (number_format := _find_number_format(cells)):
        return None
    if len(text) <= LOW_CARDINALITY and compute_match_fraction(text, r"\+\s*$|^\s*[<>]"):
        return None  # a few levels, such as 1, 2 and 3+
    has_invalid = bool(cells.parse_numbers(number_format)[1].any())
    options = {"format": number_format, "invalid_as_missing": has_invalid}
    return ColumnSpec(Number, f"numbers written as {number_format}", "categorical", options)


def _infer_from_numbers(cells: ArrowColumn, numbers: np.ndarray, labels: np.ndarray) -> ColumnSpec:
    is_finite, hint = np.isfinite(numbers), get_name_hint(cells.name)
    values, labels = numbers[is_finite], labels[is_finite]
    if not len(values):
        return ColumnSpec(Category, "no finite values")
    distinct_count = len(np.unique(values))
    if hint == "time" and np.median(values) > 5e8:
        return ColumnSpec(Ignored, "named as a time, but not all are dates", "numeric")
    if (values != np.floor(values)).any():
        if hint in ("id", "category") and distinct_count <= LOW_CARDINALITY:
            return infer_category(cells, "few distinct values, named as a category", "numeric")
        return ColumnSpec(Number, "decimals")
    is_unique = distinct_count >= max(_MIN_ROW_COUNT, len(values))
    if is_unique and (hint == "id" or (hint != "quantity" and is_row_number(values))):
        return ColumnSpec(Ignored, ROW_IDENTIFIER, "numeric")
    if hint == "id":
        return infer_category(cells, "integers, named as an id", "numeric")
    if hint == "quantity":
        return ColumnSpec(Number, "integers, named as a quantity", "categorical")
    if hint == "category":
        return infer_category(cells, "integers, named as a category", "numeric")
    if np.isinf(numbers).any() or 0 < len(cells.find_inexact_floats()) < len(values) / 2:
        return ColumnSpec(Number, "has huge or infinite values")
    are_ids, reason = classify_integers(values, labels)
    if not are_ids:
        return ColumnSpec(Number, reason, "categorical")
    return infer_category(cells, reason, "numeric" if distinct_count > 2 else None)


def _infer_from_text(cells: ArrowColumn, numbers: np.ndarray, is_invalid: np.ndarray) -> ColumnSpec:
    text, hint = cells.get_distinct_text(), get_name_hint(cells.name)
    if spec := timestamps.infer_text_timestamp(cells, text):
        return spec
    if spec := lists.infer_from_delimited_text(cells, text):
        return spec
    parsed = numbers[~np.isnan(numbers)]
    if 0 < is_invalid.sum() <= len(parsed) * (1 - _MIN_NUMBER_FRACTION):
        reason = f"numbers, except {cells.describe(is_invalid)}"
        has_decimals = np.count_nonzero(parsed != np.floor(parsed)) > len(parsed) / 2
        if len(text) > LOW_CARDINALITY and (has_decimals or hint == "quantity"):
            return ColumnSpec(Number, reason, "categorical", {"invalid_as_missing": True})
        return infer_category(cells, reason, "numeric")
    if _is_free_text(cells, text):
        return ColumnSpec(Text, "phrases that seldom repeat", "categorical")
    return infer_category(cells, "text")


def _is_free_text(cells: ArrowColumn, text: pa.Array) -> bool:
    """Return whether the values are phrases, too many of which are too rare for an embedding."""
    if len(text) <= LOW_CARDINALITY or compute_match_fraction(text[:5000], _PHRASE) < 0.4:
        return False
    counts = cells.count_keys().drop("", errors="ignore")
    is_sparse = counts[counts < 5].sum() > 0.05 * counts.sum()
    return bool(is_sparse) and compute_match_fraction(text[:5000], _MACHINE_TEXT) < 0.5
