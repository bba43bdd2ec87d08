"""Assigning rows to buckets, which determine the hold-out and the folds of target statistics."""

import numpy as np
import pandas as pd

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import StoredDataset
from featnet_tf.layers.embedding.categorical import PADDING
from featnet_tf.layers.target_statistics import FOLD_COUNT

BUCKET, BUCKET_COUNT = "bucket", 256
TIME_FOLD, TIME_SAMPLE_SIZE = "time_fold", 100_000

_CHUNK_ROWS, _SAMPLE_ROWS = 1 << 13, 1 << 18
_MIN_FIELDS, _MIN_DISTINCT_ROWS, _MIN_DISTINCT_FRACTION = 3, 200, 0.02
_MIN_REPEATED_FRACTION, _MAX_MIXED_FRACTION = 0.1, 0.1


def hash_rows(rows: InMemoryDataset) -> np.ndarray:
    """Return a 64-bit hash of each row's inputs, independent of the padding of its lists."""
    hashes = np.zeros(len(rows), np.uint64)
    for index, key in enumerate(sorted(rows.inputs)):
        values = np.ascontiguousarray(rows.inputs[key]).view(np.int32)
        rng = np.random.default_rng(index)
        multipliers = rng.integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1
        hashes += (values - PADDING).astype(np.uint64) @ multipliers
    return pd.util.hash_array(hashes)


def get_folds(rows: InMemoryDataset) -> np.ndarray:
    """Return each row's fold, `[N, 1]`. A streamed row's fold follows from its content."""
    buckets = rows.extra_columns.get(TIME_FOLD, rows.extra_columns.get(BUCKET))
    buckets = hash_rows(rows) if buckets is None else buckets
    return (buckets % FOLD_COUNT).astype(np.int32)[:, None]


def assign_time_folds(rows: StoredDataset) -> StoredDataset:
    """Add folds of about equal size that follow the rows' time. The bucket breaks ties."""
    sample = np.sort(rows.sample_extra_column("time", TIME_SAMPLE_SIZE))
    if len(np.unique(sample)) < 2:
        return rows
    columns = rows.drop_inputs().extra_columns
    first, end = (np.searchsorted(sample, columns["time"], side) for side in ("left", "right"))
    quantiles = (first + (end - first) * (columns[BUCKET] / BUCKET_COUNT)) / len(sample)
    folds = np.minimum(quantiles * FOLD_COUNT, FOLD_COUNT - 1).astype(np.uint8)
    return rows.with_extra_column(TIME_FOLD, folds)


def assign_buckets(
    rows: StoredDataset, field_count: int, seed: int | None, drops_copies: bool
) -> StoredDataset:
    """Add a random bucket to each row. Copies of a row are dropped, or share a bucket."""
    labels = rows.drop_inputs().labels[:, 0]
    buckets = _draw_stratified_buckets(labels, np.random.default_rng(seed))
    if field_count < _MIN_FIELDS or rows.strategy is not None:
        return rows.with_extra_column(BUCKET, buckets)
    if not _has_copies(*_group_rows(rows, _SAMPLE_ROWS / len(rows))):
        return rows.with_extra_column(BUCKET, buckets)
    groups, _ = _group_rows(rows, 1)
    _, first_rows = np.unique(groups, return_index=True)
    rows = rows.with_extra_column(BUCKET, buckets[first_rows][groups])
    if not drops_copies:
        return rows
    is_copy = pd.DataFrame({"group": groups, "label": labels}).duplicated().to_numpy()
    return rows.with_extra_column("is_copy", is_copy).split_where(
        lambda x: x.extra_columns["is_copy"]
    )[0]


def _draw_stratified_buckets(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Let each class cycle through the buckets, in an order that is random within each chunk."""
    buckets, counts = np.empty(len(labels), np.uint8), dict.fromkeys((-1, 0, 1), 0)
    cycle = np.arange(BUCKET_COUNT) * 159 % BUCKET_COUNT  # any run of it is spread evenly
    for start in range(0, len(labels), _CHUNK_ROWS):
        signs = np.sign(labels[start : start + _CHUNK_ROWS])
        for sign, count in counts.items():
            indices = start + rng.permutation(np.flatnonzero(signs == sign))
            buckets[indices] = cycle[(count + np.arange(len(indices))) % BUCKET_COUNT]
            counts[sign] += len(indices)
    return buckets


def _group_rows(rows: StoredDataset, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's input code and label, for a `fraction` of the distinct inputs."""
    parts = []
    for chunk in rows.iterate_batches(_CHUNK_ROWS):
        is_sampled = (hashes := hash_rows(chunk)) <= fraction * 2.0**64
        parts.append((hashes[is_sampled], chunk.labels[is_sampled, 0]))
    hashes, labels = map(np.concatenate, zip(*parts, strict=True))
    return pd.factorize(hashes)[0], labels


def _has_copies(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether rows with equal inputs are copies, and not independent observations.

    Independent rows of the minority class often share their inputs with the majority class.
    """
    sizes = np.bincount(groups)
    if len(sizes) < max(_MIN_DISTINCT_ROWS, _MIN_DISTINCT_FRACTION * len(groups)):
        return False
    is_positive = labels > 0
    for is_member in (is_positive, ~is_positive):
        counts = np.bincount(groups, is_member)
        is_repeated = (counts > 0) & (sizes > 1)
        has_repeats = is_repeated.sum() >= max(
            20, _MIN_REPEATED_FRACTION * np.count_nonzero(counts)
        )
        # A majority class agrees with itself by chance, unless the minority is oversampled.
        is_informative = np.count_nonzero(counts) <= 0.6 * len(sizes)
        if (
            has_repeats
            and is_informative
            and (counts < sizes)[is_repeated].mean() < _MAX_MIXED_FRACTION
        ):
            return True
    return False
