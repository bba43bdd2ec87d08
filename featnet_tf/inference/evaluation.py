"""The exact metrics that `evaluate` reports, for one label or several."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from featnet_tf.exceptions import DataError
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.labels import Label
from featnet_tf.metrics.calibration import compute_calibration_metrics
from featnet_tf.metrics.exact import compute_group_metrics
from featnet_tf.types import Logs


def compute_exact_metrics(
    labels: Sequence[Label],
    values: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    k: int,
    requires_groups: bool,
) -> Logs:
    """Return the metrics of `scores`, `[N, L]`. With several labels, their means come first.

    An undefined metric is omitted, such as the AUC of a label that has one class in these rows.
    """
    by_label: dict[str, Logs] = {}
    for index, label in enumerate(labels):
        known = values[:, index] >= 0 if label.allows_missing else slice(None)
        arrays = (values[known, index], scores[known, index], weights[known])
        if not arrays[2].any():
            continue
        logs = by_label[label.name] = label.compute_metrics(*arrays)
        logs |= compute_calibration_metrics(
            *arrays, logs["logloss"] if label.is_probability else None
        )
        if groups is not None and label.task == "binary":
            try:
                logs |= compute_group_metrics(*arrays, groups[known], k)
            except DataError:
                if requires_groups and len(labels) == 1:
                    raise
    if not labels[0].allows_missing:
        return by_label.get(labels[0].name, {})
    means = {
        name: float(np.mean([logs[name] for logs in by_label.values() if name in logs]))
        for name in {name: None for logs in by_label.values() for name in logs}
    }
    return means | {f"{name}_{key}": x for name in by_label for key, x in by_label[name].items()}


def compute_segment_metrics(
    labels: Sequence[Label], rows: InMemoryDataset, scores: np.ndarray, k: int
) -> pd.DataFrame:
    """Return the row count and the metrics of each of the rows' segments, the largest first."""
    table = {}
    for segment, indices in (
        pd.Series(rows.weights).groupby(rows.extra_columns["segment"]).indices.items()
    ):
        part = rows[indices]
        arrays = part.labels, scores[indices], part.weights, part.extra_columns.get("group")
        table[segment] = {"rows": len(part), **compute_exact_metrics(labels, *arrays, k, False)}
    frame = pd.DataFrame.from_dict(table, orient="index")
    if frame.index.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        frame.index = frame.index.astype(int)
    return frame.sort_values("rows", ascending=False, kind="stable")
