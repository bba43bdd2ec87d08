"""Plots of a drift report and of one row's Shapley values."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featnet_tf.analysis.attribution import BASE_VALUE
from featnet_tf.inference.drift import DRIFT_THRESHOLD

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_BARS = 15
_STATUS_COLORS = {"stable": "C0", "drifted": "C1", "broken": "C3"}


def _create_bar_axes(names: pd.Index) -> tuple["Figure", "Axes"]:
    import matplotlib.pyplot as plt  # it is slow to import

    from featnet_tf.analysis.plots import format_ticks

    figure, axes = plt.subplots(figsize=(7, 1.4 + 0.3 * len(names)), layout="constrained")
    axes.set_yticks(**format_ticks(names))
    axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, axes


def plot_drift(report: pd.DataFrame) -> "Figure":
    """Draw the columns of a `report_drift` table that have drifted most."""
    shown = report[:_MAX_BARS]
    figure, axes = _create_bar_axes(shown.index)
    bars = axes.barh(range(len(shown)), shown.drift, color=shown.status.map(_STATUS_COLORS))
    axes.bar_label(bars, shown.status, padding=3, size=8)
    axes.axvline(DRIFT_THRESHOLD, color="0.5", linestyle="--", linewidth=1)
    axes.set(title="Drift from the training distribution", xlim=(0, 1.1))
    axes.set_xlabel("fraction of the distribution that moved (dashed: warning threshold)")
    return figure


def plot_waterfall(row: pd.Series) -> "Figure":
    """Draw how one row of `explain_predictions` adds up from `base_value` to its logit."""
    values = row.drop(BASE_VALUE).sort_values(key=np.abs, ascending=False)
    if len(rest := values[_MAX_BARS:]):
        values = pd.concat(
            [values[:_MAX_BARS], pd.Series({f"{len(rest)} other fields": rest.sum()})]
        )
    figure, axes = _create_bar_axes(values.index)
    starts = row[BASE_VALUE] + values.cumsum() - values
    bars = axes.barh(
        range(len(values)), values, left=starts, color=np.where(values < 0, "C0", "C3")
    )
    axes.bar_label(bars, [f"{x:+.2f}" for x in values], padding=3, size=8)
    for logit, style in ((row[BASE_VALUE], "--"), (row.sum(), "-")):
        axes.axvline(logit, color="0.5", linestyle=style, linewidth=1, zorder=0)
    axes.use_sticky_edges = False
    axes.margins(x=0.12)
    axes.set(title=f"From the base value {row[BASE_VALUE]:.2f} to the logit {row.sum():.2f}")
    axes.set_xlabel("logit")
    return figure
