"""Detecting label leakage: a column that reveals the label, such as one filled after the click."""

import warnings
from collections.abc import Sequence

import numpy as np

from featnet_tf.columns import Column
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.exceptions import DataWarning, format_values
from featnet_tf.schema.inference.name_hints import is_outcome_name

_SAMPLE_SIZE = 20_000
_MIN_CLASS_COUNT = 10
_MAX_ERROR_FRACTION = 0.05  # of the errors of always predicting the majority class
_SIGNIFICANCE = 1e-9


def sample_rows(row_count: int) -> np.ndarray:
    """Return the indices of the rows to test, in random order."""
    return np.random.default_rng(0).choice(row_count, min(row_count, _SAMPLE_SIZE), replace=False)


def is_presence_leak(is_present: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether being present implies the label, or being missing does, beyond chance."""
    is_positive, minority_count = labels == 1, min(labels.sum(), len(labels) - labels.sum())
    errors = min(
        np.count_nonzero(is_present != is_positive), np.count_nonzero(is_present == is_positive)
    )
    if minority_count >= _MIN_CLASS_COUNT and errors <= _MAX_ERROR_FRACTION * minority_count:
        return True
    is_only_in_positives = is_present.any() and is_positive[is_present].all()
    return bool(is_only_in_positives and is_positive.mean() ** is_present.sum() < _SIGNIFICANCE)


def detect_label_leakage(column: Column, cells: ArrowColumn, labels: np.ndarray) -> bool:
    """Return whether the values in `cells`, which are in random order, predict `labels`."""
    if len(np.unique(labels)) < 2:
        return False
    is_minority, half = labels == (labels.mean() < 0.5), len(labels) // 2
    for rows, codes in column.discretize(cells):
        # Fitted on one half and tested on the other, or any high-cardinality id would pass.
        is_fitted, size = rows < half, codes.max(initial=0) + 1
        totals, hits = (
            np.bincount(codes[is_fitted], x, size) for x in (None, is_minority[rows[is_fitted]])
        )
        # Of a row's several tokens any may decide, so each must be more certain.
        is_predictive = hits > totals / 2 if len(rows) == len(labels) else hits > 0.9 * totals + 1
        predictions = np.bincount(rows, is_predictive[codes], len(labels)) > 0
        errors, count = (predictions != is_minority)[half:].sum(), is_minority[half:].sum()
        if count >= _MIN_CLASS_COUNT and errors <= _MAX_ERROR_FRACTION * count:
            return True
        # A purchase reveals only some of the clicks, but those with certainty.
        rows = np.unique(rows[codes != np.bincount(codes, minlength=1).argmax()])
        if is_outcome_name(column.name) and len(rows) and labels[rows].all():
            return True
        if is_minority[rows].all() and is_minority.mean() ** len(rows) < _SIGNIFICANCE:
            return True
    return False


def warn_about_leakage(label: str, predictors: Sequence[str], ignored: Sequence[str]) -> None:
    """Warn about the strong `predictors` of a label, and the columns `ignored` as leakage."""
    messages = [
        f"Possible label leakage: {format_values(predictors)} predicts the label {label!r} almost "
        f"exactly. If it is unavailable at inference time, pass ignore={list(predictors)}."
    ] * bool(predictors)
    messages += [
        f"Possible label leakage: whether {format_values(ignored)} has a value determines the "
        f"label {label!r}, so it is ignored. To use it, set its type in `kinds`."
    ] * bool(ignored)
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=1)
