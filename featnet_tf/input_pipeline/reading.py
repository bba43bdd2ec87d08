"""Encoding a raw table: its features, and the labels and weights that its purpose needs."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import drop_empty_rows, find_present_names, to_frame, to_series
from featnet_tf.exceptions import DataError
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema import Schema
from featnet_tf.schema.roles import read_order, read_weights

# Rows to train or validate on are read as they were logged: at their positions, and sampled.
Purpose = Literal["predict", "evaluate", "validate", "train"]


def encode_table(
    encoder: Encoder,
    x: Any,
    y: Any = None,
    weights: Any = None,
    *,
    purpose: Purpose = "train",
    group: Any = None,
    segment: str | None = None,
    negative_values: dict[str, float] | None = None,
) -> InMemoryDataset:
    """Encode a raw table.

    Args:
        y: The labels, in place of the schema's columns for them. Likewise the next two.
        group: A column's name, or a key for each row.
        segment: The column whose values `evaluate` reports separately.
        negative_values: State that the chunks of one dataset share. See `Label.read`.
    """
    frame, schema = to_frame(x), encoder.schema
    if purpose == "predict":
        nothing = np.zeros((len(frame), 0), np.float32)
        return InMemoryDataset(
            encoder.encode_columns(frame), nothing, np.ones(len(frame), np.float32)
        )
    if y is None and weights is None and isinstance(group, str | int | None):
        frame = drop_empty_rows(frame)
    inputs = encoder.encode_columns(frame, as_logged=purpose != "evaluate")

    def column(role: str, name: Any) -> ArrowColumn:
        (cells,) = schema.read(frame, [str(name)], f"It is the rows' `{role}`.").values()
        return cells

    def has(name: str | None) -> bool:
        return name is not None and bool(find_present_names(frame, [name]))

    if weights is not None:
        weights = read_weights(_read_per_row_values("sample_weight", weights, len(frame)))
    elif has(schema.weight) or (schema.weight is not None and purpose == "train"):
        weights = read_weights(column("weight", schema.weight))
    else:
        weights = np.ones(len(frame), np.float32)

    extra_columns = {}
    if schema.time is not None and purpose == "train":
        extra_columns["time"] = read_order(column("time", schema.time), schema[schema.time])
    group = schema.group if group is None and has(schema.group) else group
    if group is not None:
        is_name = isinstance(group, str | int)
        keys = (
            column("group", group) if is_name else _read_per_row_values("group", group, len(frame))
        )
        extra_columns["group"] = keys.to_scalars().hash_keys()
    if segment is not None:
        extra_columns["segment"] = column("by", segment).to_scalars().to_text_array()
    return InMemoryDataset(
        inputs, _read_labels(schema, frame, y, negative_values), weights, extra_columns
    )


def _read_labels(
    schema: Schema, frame: pd.DataFrame, y: Any, negative_values: dict[str, float] | None
) -> np.ndarray:
    names = [label.name for label in schema.labels]
    if y is None:
        cells = schema.read(frame, names, "Add the label column, or pass the labels as `y`.")
    elif not schema.is_multi_label:
        cells = {names[0]: _read_per_row_values(names[0], y, len(frame))}
    elif isinstance(y, pd.DataFrame | Mapping) and set(names) <= set(y.keys()):
        cells = {name: _read_per_row_values(name, y[name], len(frame)) for name in names}
    else:
        raise DataError(f"`y` must be a DataFrame or a dict with the labels {names}.")
    return np.stack(
        [label.read(cells[label.name], negative_values) for label in schema.labels], axis=1
    )


def _read_per_row_values(name: str, values: Any, rows: int) -> ArrowColumn:
    cells = ArrowColumn.from_values(name, to_series(values)).to_scalars()
    if len(cells.values) != rows:
        raise DataError(
            f"Expected {rows:,} values for {name!r}, one per row of `x`. Received "
            f"{len(cells.values):,}."
        )
    return cells
