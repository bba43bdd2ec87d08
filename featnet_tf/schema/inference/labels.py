"""Inferring each label's task, and which labels are known only after another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import read_column
from featnet_tf.labels import (
    Label,
    RegressionLabel,
    check_both_classes,
    compute_dispersion,
    count_classes,
    create_label,
    find_classes,
)
from featnet_tf.schema.config import SchemaConfig


def infer_task(config: SchemaConfig, name: str, cells: ArrowColumn) -> str:
    """Return the configured task. Otherwise, fractions beside a `weight` column are rates."""
    if task := config.get_task(name):
        return task
    if config.weight is None or config.get_positive(name) is not None:
        return "binary"
    values = cells.to_scalars().parse_numbers()[0]
    return "rate" if ((values > 0) & (values < 1)).any() and not (values > 1).any() else "binary"


def read_labels(
    frame: pd.DataFrame, config: SchemaConfig, names: Sequence[str]
) -> tuple[list[Label], np.ndarray]:
    """Return the labels in the columns `names`, and their encoded values, `[N, L]`."""
    labels, values = [], []
    for given_name, name in zip(config.labels, names, strict=True):
        cells, positive = read_column(frame, name), config.get_positive(given_name)
        classes = None if positive is None else find_classes(cells, positive)
        task = infer_task(config, given_name, cells)
        label = create_label(task, name, config.is_multi_label, classes)
        values.append(label.read(cells))
        check_both_classes([label], count_classes(values[-1][:, None]))
        if isinstance(label, RegressionLabel):
            label = replace(label, dispersion=compute_dispersion(values[-1]))
        labels.append(label)
    return labels, np.stack(values, axis=1)


def find_conditions(labels: Sequence[Label], values: np.ndarray) -> tuple[tuple[int, int], ...]:
    """Return the index pairs `(i, j)` where label j is known only in rows where label i is 1."""
    pairs: list[tuple[int, int]] = []
    for j, is_known in enumerate(values.T >= 0):
        conditions = [
            i
            for i, (label, column) in enumerate(zip(labels, values.T, strict=True))
            if i != j and label.task == "binary" and (column[is_known] == 1).all()
        ]
        # In a funnel, the nearest stage is the one with the fewest positives.
        pairs += (
            [(min(conditions, key=lambda i: (values[:, i] == 1).sum()), j)] if conditions else []
        )
    return tuple(pairs)
