"""The drift report of some rows."""

import pandas as pd

from featnet_tf.inference.drift import DriftMonitor
from featnet_tf.input_pipeline.factory import DataSource, open_dataset
from featnet_tf.models import CTRModel


def report_drift(model: CTRModel, rows: DataSource) -> pd.DataFrame:
    """Compare `rows`, which need no labels, with the training distribution, column by column.

    Returns:
        One row per column, in descending order of `drift`. `missing_rate` is the fraction of
        missing or unknown values. `distance` is the total variation distance of a number, or of a
        category with at most 32 values. `drift` is the larger of that and the increase in
        `missing_rate`, less sampling error. `status` is stable, drifted or broken.
    """
    monitor = DriftMonitor(model.encoder)
    for batch in open_dataset(model.encoder, rows, purpose="predict").iterate_batches(1 << 16):
        monitor.add(batch.inputs)
    return monitor.create_report()
