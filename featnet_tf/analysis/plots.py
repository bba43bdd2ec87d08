"""An explanation's tables as plots."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

_MAX_FIELDS, _MAX_BARS, _MAX_NAME_LENGTH = 60, 20, 24
_MAX_ANNOTATED_COLUMNS = 16
_MAX_LOG_SCALE_RATE = 0.05


def draw_tables(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw one panel per table, two per row. The subset weights take a full row."""
    small = [name for name in tables if name != "subset_weights"]
    layout: list[Any] = [(small[at : at + 2] * 2)[:2] for at in range(0, len(small), 2)]
    if "subset_weights" in tables:
        layout.insert(0, ["subset_weights"] * 2)
    width = 6 if len(small) == len(tables) == 1 else 11
    figure, panels = plt.subplot_mosaic(
        layout, figsize=(width, 3.8 * len(layout)), layout="constrained"
    )
    for name, table in tables.items():
        _PANELS[name](panels[name], table)
    return figure


def format_ticks(names: Iterable[Any]) -> dict[str, Any]:
    """Return the arguments of `set_xticks` or `set_yticks` for these column names."""
    texts = [
        x if len(x) <= _MAX_NAME_LENGTH else f"{x[: _MAX_NAME_LENGTH - 1]}…"
        for x in map(str, names)
    ]
    # A column named "$a$" is not a formula.
    return {"ticks": range(len(texts)), "labels": texts, "parse_math": False}


def _format_title(title: str, shown: int, fields: int) -> str:
    return title if shown == fields else f"{title} (the top {shown} of {fields} fields)"


def _draw_heat_map(axes: Axes, values: np.ndarray, top: float) -> None:
    colors = plt.get_cmap("Blues").with_extremes(bad="0.6")
    image = axes.imshow(np.ma.masked_equal(values, 0), colors, vmin=0, vmax=top, aspect="auto")
    axes.figure.colorbar(image, ax=axes, pad=0.01)
    axes.set_yticks(range(len(values)))
    axes.set_ylabel("subset")
    if values.shape[1] <= _MAX_ANNOTATED_COLUMNS:
        for (row, column), value in np.ndenumerate(values):
            color = "white" if value > 0.6 * top else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=color, size=8)


def _draw_subset_weights(axes: Axes, table: pd.DataFrame) -> None:
    shown = table[table.sum().sort_values(ascending=False, kind="stable").index[:_MAX_FIELDS]]
    _draw_heat_map(axes, shown.to_numpy(), shown.max(axis=None) or 1)
    axes.set_xticks(**format_ticks(shown.columns), rotation=45, ha="right", rotation_mode="anchor")
    title = "Weight of each field in each subset; grey is pruned"
    axes.set_title(_format_title(title, shown.shape[1], table.shape[1]))


def _draw_subset_similarity(axes: Axes, table: pd.DataFrame) -> None:
    _draw_heat_map(axes, table.to_numpy(), 1)
    axes.set(title="Cosine similarity of the subsets", xlabel="subset", xticks=range(len(table)))


def _draw_frequency_response(axes: Axes, table: pd.DataFrame) -> None:
    is_stacked = table.index.get_level_values("block").nunique() > 1
    for (block, head), gains in table.groupby(["block", "head"]):
        label = f"block {block}, head {head}" if is_stacked else f"head {head}"
        (mean,) = axes.plot(gains.mean(), marker="o", label=label, zorder=3)
        lines = np.stack(np.broadcast_arrays(table.columns.to_numpy(), gains.to_numpy()), axis=-1)
        faint = np.clip(8 / len(table), 0.02, 0.3)
        axes.add_collection(LineCollection(list(lines), color=mean.get_color(), alpha=faint))
    axes.autoscale()
    axes.set(title="Each filter's response, and each head's mean", ylabel="gain")
    axes.set(xlabel="frequency (cycles along the embedding)")
    if len(table):
        axes.legend(fontsize=8, ncols=2)


def _draw_importance(axes: Axes, table: pd.DataFrame) -> None:
    shown = table[:_MAX_BARS][::-1]
    axes.barh(range(len(shown)), shown.logloss_rise, xerr=shown.logloss_rise_margin)
    axes.set_yticks(**format_ticks(shown.index), size=9)
    axes.set_title(_format_title("Importance", len(shown), len(table)))
    axes.set_xlabel("rise in LogLoss when shuffled, with 95% interval")


def _draw_calibration(axes: Axes, table: pd.DataFrame) -> None:
    errors = np.abs([table.observed_low - table.observed, table.observed_high - table.observed])
    axes.errorbar(table.predicted, table.observed, errors, fmt="o-", markersize=4)
    limits = table.predicted.min() / 1.5, min(1.5 * table.predicted.max(), 1)
    axes.plot(limits, limits, color="0.5", linestyle="--", linewidth=1)
    if table.predicted.median() < _MAX_LOG_SCALE_RATE and limits[0] > 0:
        # The axis is linear below the lowest observed rate, so that a rate of 0 can be drawn.
        threshold = table.observed[table.observed > 0].min()
        axes.set_xscale("log")
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(threshold)), linscale=0.5)
        axes.set_ylim(bottom=0 if (table.observed == 0).any() else threshold / 3)
    axes.set(title="Calibration", xlabel="mean score in each decile")
    axes.set(ylabel="positive rate, with 95% interval")


_PANELS: dict[str, Callable[[Axes, pd.DataFrame], None]] = {
    "subset_weights": _draw_subset_weights,
    "subset_similarity": _draw_subset_similarity,
    "frequency_response": _draw_frequency_response,
    "importance": _draw_importance,
    "calibration": _draw_calibration,
}
