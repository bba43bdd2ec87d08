"""The interface of a label type, and class counts over encoded labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.exceptions import DataError
from featnet_tf.metrics.exact import iterate_blocks
from featnet_tf.types import Logs

MISSING_LABEL = -1


@dataclass(frozen=True)
class Label(ABC):
    """A column to predict. Its encoded values are non-negative, or `MISSING_LABEL`.

    Attributes:
        task: Its name in `Schema.infer`.
        activation: The Keras activation that maps a logit to a prediction.
        is_probability: Whether predictions lie in [0, 1].
        allows_missing: Whether a row may have no value for it.
        classes: Its negative and positive values, if `positive` named one.
        dispersion: The divisor of its loss.
    """

    task: ClassVar[str]
    activation: ClassVar[str]
    is_probability: ClassVar[bool]
    name: str
    allows_missing: bool
    classes: tuple[str, str] | None = None
    dispersion: float = 1.0

    @abstractmethod
    def read(
        self, cells: ArrowColumn, negative_values: dict[str, float] | None = None
    ) -> np.ndarray:
        """Return the encoded values, float32 `[N]`.

        Args:
            negative_values: By label, whether previous chunks wrote a negative as 0 or as -1.
        """

    @abstractmethod
    def compute_logit(self, mean: np.ndarray) -> np.ndarray:
        """Map a prediction to its logit: the link function."""

    @abstractmethod
    def compute_mean(self, logits: np.ndarray) -> np.ndarray:
        """Map a logit to its prediction: the inverse link function."""

    @abstractmethod
    def compute_variance(self, means: np.ndarray) -> np.ndarray:
        """Return the derivative of the inverse link function at these predictions."""

    @abstractmethod
    def compute_losses(self, labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Return each row's negative log-likelihood, up to a constant."""

    @abstractmethod
    def compute_metrics(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Logs:
        """Return the exact metrics that are defined on these rows."""

    def read_numbers(self, cells: ArrowColumn, maximum: float, rule: str) -> np.ndarray:
        """Return values from 0 to `maximum`, or raise an error that states `rule`."""
        values, is_text = (cells := cells.to_scalars()).parse_numbers()
        is_missing = np.isnan(values) & ~is_text & self.allows_missing
        if (invalid := ~((values >= 0) & (values <= maximum) | is_missing)).any():
            raise DataError(
                f"The label {self.name!r} must be {rule}, but has {cells.describe(invalid)}."
            )
        return np.where(is_missing, MISSING_LABEL, values).astype(np.float32)


def count_classes(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the weighted sums of `1 - y` and of `y` over each label's known values, `[L, 2]`.

    For a binary label they are the two classes' totals. For any label, they give the mean.
    """
    totals = np.zeros((labels.shape[1], 2))
    for block in iterate_blocks(len(labels)):
        values = labels[block].astype(np.float64)
        known = (values >= 0) * (1.0 if weights is None else weights[block, None])
        totals += np.stack([(known * x).sum(axis=0) for x in (1 - values, values)], axis=1)
    return totals


def check_both_classes(labels: Sequence[Label], totals: np.ndarray, row_name: str = "row") -> None:
    """Raise unless at least one label has both classes in `totals`, from `count_classes`."""
    if any(
        x[1] and (x[0] or not label.is_probability) for label, x in zip(labels, totals, strict=True)
    ):
        return
    if not totals[0].any():
        raise DataError(f"There are no {row_name}s with the label {labels[0].name!r}.")
    if not labels[0].is_probability:
        raise DataError(f"The label {labels[0].name!r} is 0 in every {row_name}.")
    value = "1 (positive)" if totals[0, 1] else "0 (negative)"
    raise DataError(
        f"The label {labels[0].name!r} has one class only: it is {value} in every {row_name}. "
        "Include rows of both classes."
    )
