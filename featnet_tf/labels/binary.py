"""Binary labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featnet_tf.data.arrow_column import (
    MISSING_MARKERS,
    ArrowColumn,
    cast_to_string,
    normalize_keys,
)
from featnet_tf.exceptions import DataError, format_value, format_values
from featnet_tf.labels.base import MISSING_LABEL, Label, count_classes
from featnet_tf.metrics.exact import compute_auc, compute_logloss
from featnet_tf.types import Logs

type Classes = tuple[str, str]  # the negative and the positive value, normalized

_WORDS = dict.fromkeys(["false", "f", "no", "n"], 0) | dict.fromkeys(["true", "t", "yes", "y"], 1)


@dataclass(frozen=True)
class BinaryLabel(Label):
    """A label with two classes, predicted as a probability."""

    task, activation, is_probability = "binary", "sigmoid", True

    def compute_logit(self, mean: np.ndarray) -> np.ndarray:
        mean = np.clip(mean, 1e-30, 1 - 1e-7)
        return np.log(mean / (1 - mean))

    def compute_mean(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def compute_variance(self, means: np.ndarray) -> np.ndarray:
        return means * (1 - means)

    def compute_losses(self, labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0) - labels * logits

    def compute_metrics(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Logs:
        has_both_classes = count_classes(labels[:, None], weights).all()
        logs = {"auc": compute_auc(labels, scores, weights)} if has_both_classes else {}
        return logs | {"logloss": compute_logloss(labels, scores, weights)}

    def read(
        self, cells: ArrowColumn, negative_values: dict[str, float] | None = None
    ) -> np.ndarray:
        """Return the `classes`, or else 0/1, -1/1, true/false or yes/no, as zeros and ones."""
        cells = cells.to_scalars()
        if self.classes:
            labels = _map_values(cells, {word: value for value, word in enumerate(self.classes)})
            rule = f"{self.classes[0]!r} or {self.classes[1]!r}"
        else:
            labels, is_word = cells.parse_numbers()
            if cells.is_text:
                labels = np.where(is_word, _map_values(cells, _WORDS), labels)
            rule = "0/1, -1/1, true/false or yes/no, unless `positive` (--positive) names a value"
        negative: float = 0 if (labels == 0).any() else -1
        if negative_values is not None and (labels == negative).any():
            negative = negative_values.setdefault(self.name, negative)
        bad = (labels != 1) & (labels != negative)
        is_missing = np.zeros_like(bad)
        if self.allows_missing and bad.any():
            is_missing = bad & (_map_values(cells, dict.fromkeys(MISSING_MARKERS, 1)) == 1)
        if (bad := bad & ~is_missing).any():
            hint = "or leave it empty" if self.allows_missing else "and drop the rows without one"
            hint = f"Correct it, {hint}."
            if not self.classes and len(np.unique(labels[labels >= 0])) > 2:
                hint = 'For a quantity, pass task="regression" (--task regression).'
                if np.nanmax(labels) <= 1:
                    hint = f"For click rates, name the impressions as `weight` (--weight). {hint}"
            raise DataError(
                f"The label {cells.name!r} must be {rule}, but has {cells.describe(bad)}. {hint}"
            )
        return np.where(is_missing, MISSING_LABEL, labels == 1).astype(np.float32)


def find_classes(cells: ArrowColumn, positive: Any) -> Classes:
    """Return the two values of a label, given which one is positive."""
    (word,) = _normalize_values(cast_to_string(pa.array([positive])))
    found = sorted(set(_normalize_values(cells.to_scalars().dictionary_encode()[0])) - {""})
    if word not in found or len(found) != 2:
        raise DataError(
            f"The label {cells.name!r} must have two values, of which one is "
            f"{format_value(positive)}, but has {format_values(found)}."
        )
    return found[1 - found.index(word)], word


def _normalize_values(text: pa.Array) -> list[str]:
    return normalize_keys(pc.utf8_lower(pc.utf8_trim_whitespace(text))).to_pylist()


def _map_values(cells: ArrowColumn, meanings: dict[str, int]) -> np.ndarray:
    text, codes = cells.dictionary_encode()
    return np.array([meanings.get(word, np.nan) for word in _normalize_values(text)], float)[codes]
