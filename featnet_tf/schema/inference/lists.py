"""Inferring lists, vectors and histories, from list cells or from delimited text."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featnet_tf.columns import Category, CategoryList, Column, ColumnSpec, History, Ignored, Vector
from featnet_tf.data.arrow_column import (
    BRACKETS,
    SPACED_BRACKETS,
    ArrowColumn,
    ListColumn,
    compute_match_fraction,
)
from featnet_tf.schema.inference.name_hints import get_name_hint

CONSTANT = "constant"

_FLAT_LIST = r"(?s)^\[([^[{].*)?\]$"  # not nested, as JSON may be
_TRUNCATED_ARRAY = r"^\[\s*(\S+\s+){3}\.\.\.(\s+\S+){3}\s*\]"  # as NumPy prints over 1,000 items
_SPACED_IDS = r"^\s*[^\s\d]*\d\S*(\s+[^\s\d]*\d\S*)*\s*$"  # every item has a digit
_SAMPLE_SIZE = 5000
_MIN_HISTORY_ITEMS, _MIN_HISTORY_OVERLAP = 15, 0.5


def find_separator(text: pa.Array) -> str | None:
    """Return the separator of the items, if these distinct texts are lists."""
    text = text[:: 1 + len(text) // _SAMPLE_SIZE]
    if (brackets := _find_brackets(text)) and compute_match_fraction(
        text, r""",|['"\d.]\s+['"\d-]"""
    ):
        return brackets
    if compute_match_fraction(text, r'^\W*\{"') > 0.5:  # JSON records
        return None
    for separator in "|^;, ":
        if compute_match_fraction(text, rf"\S\s*{re.escape(separator)}\s*\S") <= 0.2:
            continue
        items = pc.split_pattern(text, separator).flatten()
        are_numbers = compute_match_fraction(items, r"^\s*[-+]?[\d.]+(e[-+]?\d+)?\s*$") > 0.9
        # Prose has a space after its commas, and words without digits.
        if separator == " ":
            is_prose = compute_match_fraction(text, _SPACED_IDS) < 0.9
        else:
            is_prose = separator in ";," and compute_match_fraction(text, separator + " ") > 0.1
        if are_numbers or (not is_prose and len(items.unique()) <= 0.8 * len(items)):
            return separator
    return None


def _find_brackets(text: pa.Array) -> str | None:
    """Return the separator, if most texts are lists or arrays as pandas writes them."""
    if compute_match_fraction(text, _FLAT_LIST) <= compute_match_fraction(text, ".") / 2:
        return None
    are_spaced = not compute_match_fraction(_filter_flat_lists(text), r"[^][\s\d.+\-einaf]")
    return SPACED_BRACKETS if are_spaced else BRACKETS


def _filter_flat_lists(text: pa.Array) -> pa.Array:
    return text.filter(pc.match_substring_regex(text, _FLAT_LIST))


def infer_list_options(cells: ArrowColumn) -> dict[str, object]:
    """Return the `separator` and the `padding` of a column that is known to hold lists."""
    separator = None
    if cells.lengths is None:
        text = cells.get_distinct_text()
        present = (x for x in "|^;, " if compute_match_fraction(text, re.escape(x)))
        separator = _find_brackets(text) or next(present, "|")
    return {"separator": separator, "padding": _find_padding(cells.to_lists(separator))}


def _find_padding(lists: ListColumn) -> str | None:
    """Return "0" or "-1", if it pads lists of one length at the start or at the end."""
    width = lists.lengths.max(initial=0)
    if width < 2 or not np.isin(lists.lengths, (0, width)).all():
        return None
    numbers = lists.parse_numbers()[0].reshape(-1, width)
    for value in (-1, 0):
        is_padding = numbers == value
        steps = np.diff(is_padding.astype(np.int8), axis=1)
        if is_padding.mean() > 0.02 and ((steps >= 0).all() or (steps <= 0).all()):
            return str(value)
    return None


def infer_from_delimited_text(cells: ArrowColumn, text: pa.Array) -> ColumnSpec | None:
    """Return a list or a vector, if the distinct values `text` are delimited."""
    if (separator := find_separator(text)) is None:
        return None
    if separator in (BRACKETS, SPACED_BRACKETS):
        text = _filter_flat_lists(text)
        if compute_match_fraction(text, _TRUNCATED_ARRAY):
            return ColumnSpec(Ignored, "arrays that NumPy truncated with ...: save them as lists")
    options = {"separator": separator, "padding": None}
    sample = text[:: 1 + len(text) // _SAMPLE_SIZE]
    if not compute_match_fraction(sample, "['\"]"):
        has_points = compute_match_fraction(sample, r"\.") > 0
        spec = _infer_from_items(ArrowColumn(cells.name, sample).to_number_lists(), has_points)
        if spec.kind is Vector:
            return spec
        options |= spec.options
    return ColumnSpec(CategoryList, f"text divided by {separator!r}", "categorical", options)


def infer_from_lists(lists: ListColumn) -> ColumnSpec:
    """Return the type of a column whose cells are lists."""
    lengths, items = np.unique(lists.lengths), lists.values
    if not lengths.any() or (
        len(lengths) == 1 and items[lengths[0] :].equals(items[: -lengths[0]])
    ):
        return ColumnSpec(Ignored, CONSTANT)
    if lists.is_text and lists.floats is None:
        return ColumnSpec(CategoryList, "lists of text", None, {"padding": _find_padding(lists)})
    return _infer_from_items(lists, items.null_count == 0 and pa.types.is_floating(items.type))


def _infer_from_items(lists: ListColumn, are_floats: bool) -> ColumnSpec:
    """Distinguish a vector from a list of ids, where the items may be numbers."""
    numbers, is_invalid = lists.parse_numbers()
    numbers = numbers[~np.isnan(numbers)]
    if is_invalid.any():
        return ColumnSpec(CategoryList, "lists of text")
    if (numbers != np.floor(numbers)).any():
        return ColumnSpec(Vector, "lists of decimals")
    if np.count_nonzero(np.unique(lists.lengths)) > 1:
        return ColumnSpec(CategoryList, "lists of integers")
    is_binary = np.isin(numbers, (0, 1)).all()
    if not is_binary and (padding := _find_padding(lists)):
        return ColumnSpec(
            CategoryList, f"ids padded with {padding}", "numeric", {"padding": padding}
        )
    if (are_floats or is_binary) and get_name_hint(lists.name) != "id":
        return ColumnSpec(Vector, "lists of floats or of 0 and 1, all one length", "categorical")
    return ColumnSpec(CategoryList, "lists of integers, all one length", "numeric")


def detect_history(column: CategoryList, columns: Mapping[str, Column]) -> Column:
    """Return the list as a history of the category whose keys are most like its items, if any."""
    items = set(column.vocabulary) - {""}
    overlaps = {
        name: len(shared := items.intersection(x.vocabulary))
        / (len(items) + len(x.vocabulary) - len(shared))
        for name, x in columns.items()
        if type(x) is Category and len(items) >= _MIN_HISTORY_ITEMS
    }
    if (
        not overlaps
        or overlaps[best := max(overlaps, key=overlaps.__getitem__)] < _MIN_HISTORY_OVERLAP
    ):
        return column
    history = History(**vars(column), of=best)
    return replace(history, reason=f"its items are the values of {best!r}", alternative=None)
