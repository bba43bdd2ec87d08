"""Choosing validation rows for a `fit` that was given none."""

from collections.abc import Callable
from functools import partial

import numpy as np

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import StoredDataset
from featnet_tf.training.buckets import BUCKET, BUCKET_COUNT, TIME_SAMPLE_SIZE

MIN_CLASS_COUNT = 9

_FRACTION, _MAX_FRACTION = 0.1, 0.2
_MIN_HELD_OUT = 20  # of the minority class; with fewer, the rows are cross-validated
_SUFFICIENT_HELD_OUT = 20_000  # likewise; more would only cost time
_CROSS_VALIDATION_FOLDS = 3

type Split = tuple[StoredDataset, StoredDataset]  # the training rows, and the validation rows


def split_holdout(rows: StoredDataset) -> list[Split]:
    """Return one split, several for cross-validation, or none if a class is too small."""
    minority_count = rows.class_counts.min(axis=1).max()
    if minority_count < MIN_CLASS_COUNT:
        return []
    if (fraction := _MIN_HELD_OUT / minority_count) > _MAX_FRACTION:
        bounds = np.linspace(0, 1, _CROSS_VALIDATION_FOLDS + 1)
        predicates = [partial(_is_in_range, x, x + bounds[1]) for x in bounds[:-1]]
    else:
        fraction = np.clip(
            _SUFFICIENT_HELD_OUT / minority_count, 1 / BUCKET_COUNT, max(fraction, _FRACTION)
        )
        predicates = [partial(_is_in_range, 0, fraction)]
        times = rows.sample_extra_column("time", TIME_SAMPLE_SIZE)
        if len(np.unique(known := times[~np.isnan(times)])) > 1:
            latest = rows.split_where(_create_time_predicate(known, fraction))
            if _has_both_classes(latest):
                return [latest]
    return list(filter(_has_both_classes, map(rows.split_where, predicates)))


def _has_both_classes(split: Split) -> bool:
    return all(
        (part.class_totals.any(axis=1) & part.class_counts.all(axis=1)).any() for part in split
    )


def _is_in_range(low: float, high: float, rows: InMemoryDataset) -> np.ndarray:
    quantiles = rows.extra_columns[BUCKET] / BUCKET_COUNT
    return (low <= quantiles) & (quantiles < high)


def _create_time_predicate(
    times: np.ndarray, fraction: float
) -> Callable[[InMemoryDataset], np.ndarray]:
    """Select the latest `fraction` of the rows. Those at the boundary time are sampled."""
    start = np.quantile(times, 1 - fraction, method="lower")
    tied_fraction = (fraction - np.mean(times > start)) / np.mean(times == start)

    def is_held_out(rows: InMemoryDataset) -> np.ndarray:
        time = rows.extra_columns["time"]
        return (time > start) | ((time == start) & _is_in_range(0, tied_fraction, rows))

    return is_held_out
