"""A search's scores against each of its settings."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from featnet_tf.exceptions import ArgumentError

_PANELS_PER_ROW, _MAX_TICKS = 4, 12
_SYMBOLS = {"subsets": "K", "heads": "F", "threshold": "P", "weight": "S"}
_OBJECTIVE_TITLES = {"auc": "AUC", "logloss": "LogLoss", "group_auc": "group AUC"}


def draw_trials(trials: pd.DataFrame, settings: Sequence[str], objective: str, best: int) -> Figure:
    """Draw one panel per setting, with a point for each trial that has a score."""
    if not settings:
        raise ArgumentError("Every setting was fixed, so there is nothing to plot.")
    columns = min(len(settings), _PANELS_PER_ROW)
    rows = math.ceil(len(settings) / columns)
    figure = plt.figure(figsize=(max(2.8 * columns, 7), 2.6 * rows + 0.5), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
    scored = trials[trials.status != "failed"]
    for axes, name in zip(panels.flat, settings, strict=False):
        _draw_panel(axes, scored, name, objective, best)
    for axes in panels.flat[len(settings) :]:
        axes.remove()
    figure.supylabel(f"validation {_OBJECTIVE_TITLES[objective]}", size="medium")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _draw_panel(axes: Axes, trials: pd.DataFrame, name: str, objective: str, best: int) -> None:
    indices, scores = trials[name], trials[objective]
    values = sorted(indices.unique(), key=lambda x: (np.size(x), x if np.isscalar(x) else str(x)))
    if len(values) <= _MAX_TICKS or not pd.api.types.is_numeric_dtype(indices):
        indices = indices.map(values.index)
        labels = [f"{x:.2g}" if isinstance(x, float) else str(x) for x in values]
        is_crowded = len("".join(labels)) > 20
        axes.set_xticks(range(len(values)), labels, rotation=45 * is_crowded, parse_math=False)
    elif 0 < 10 * values[0] <= values[-1]:
        axes.set_xscale("log")
    is_complete = trials.status == "complete"
    axes.plot(indices[is_complete], scores[is_complete], "o", label="trained to the end")
    axes.plot(indices[~is_complete], scores[~is_complete], "x", color="0.6", label="stopped early")
    if 1 in scores:
        axes.axhline(scores[1], color="0.4", linestyle="--", linewidth=1, label="the first trial")
    axes.plot(indices[best], scores[best], "*", color="C1", markersize=14, label="the best")
    symbol = _SYMBOLS.get(name.split("_")[0])
    axes.set_xlabel(f"{name} ({symbol})" if symbol else name)
