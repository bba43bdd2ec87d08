"""The label types. Each module defines one: its parsing, link function and metrics."""

from featnet_tf.labels.base import MISSING_LABEL, Label, check_both_classes, count_classes
from featnet_tf.labels.binary import BinaryLabel, Classes, find_classes
from featnet_tf.labels.rate import RateLabel, expand_rates
from featnet_tf.labels.regression import RegressionLabel, compute_dispersion

TASKS = ("binary", "rate", "regression")

__all__ = [
    "MISSING_LABEL", "TASKS", "BinaryLabel", "Label", "RateLabel", "RegressionLabel",
    "check_both_classes", "compute_dispersion", "count_classes", "create_label", "expand_rates",
    "find_classes",
]  # fmt: skip


def create_label(
    task: str,
    name: str,
    allows_missing: bool,
    classes: Classes | None = None,
    dispersion: float = 1.0,
) -> Label:
    """Return the label type of one of `TASKS`."""
    if task == "regression":
        return RegressionLabel(name, allows_missing, dispersion=dispersion)
    return (RateLabel if task == "rate" else BinaryLabel)(name, allows_missing, classes)
