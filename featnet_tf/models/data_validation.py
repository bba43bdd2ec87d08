"""The checks that new rows must pass before a model is extended with them."""

import numpy as np

from featnet_tf.exceptions import DataError
from featnet_tf.inference.drift import MIN_ROWS, DriftMonitor, describe_drift
from featnet_tf.input_pipeline.factory import DataSource, open_dataset
from featnet_tf.labels import Label, count_classes
from featnet_tf.preprocessing.encoder import Encoder

_MAX_RATE_FACTOR = 3
_STANDARD_ERRORS = 2


def validate_new_rows(
    encoder: Encoder, rows: DataSource, has_labels: bool, force: bool
) -> tuple[float, ...] | None:
    """Raise if a label's mean or a column's distribution broke. Return the means to expect next."""
    schema, monitor = encoder.schema, DriftMonitor(encoder)
    totals = np.zeros((len(schema.labels), 2))
    dataset = open_dataset(encoder, rows, purpose="evaluate" if has_labels else "predict")
    for batch in dataset.iterate_batches(1 << 16):
        monitor.add(batch.inputs)
        if has_labels:
            totals += count_classes(batch.labels, batch.weights if schema.is_aggregated else None)
    previous = schema.recent_means or np.atleast_1d(schema.positive_rate).tolist()
    counts, sums = totals.sum(axis=1), totals[:, 1]
    problems = [x for x in map(_describe_shift, schema.labels, previous, counts, sums) if x]
    if monitor.row_count >= MIN_ROWS:
        report = monitor.create_report()
        problems += [describe_drift(*x) for x in report[report.status == "broken"].iterrows()]
    if problems and not force:
        raise DataError(
            f"{'. '.join(problems[:5])}. The model was not extended. Check the source of these "
            "rows, or pass `force` (--force) to learn from them."
        )
    # The previous mean counts as one positive, so that a small day cannot reset the reference.
    units = np.array([label.dispersion for label in schema.labels])
    return tuple(((sums + units) / (counts + units / previous)).tolist())


def _describe_shift(label: Label, previous: float, count: float, total: float) -> str:
    """Return a message if the mean moved by over `_MAX_RATE_FACTOR`, beyond sampling error."""
    expected, margin = (
        previous * count,
        _STANDARD_ERRORS * np.sqrt((total + label.dispersion) * label.dispersion),
    )
    if (
        total + margin >= expected / _MAX_RATE_FACTOR
        and total - margin <= expected * _MAX_RATE_FACTOR
    ):
        return ""
    quantity = "positive rate" if label.is_probability else "mean"
    return f"The {quantity} of {label.name!r} moved from {previous:.3g} to {total / count:.3g}"
