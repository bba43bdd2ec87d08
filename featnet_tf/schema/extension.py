"""Updating a schema's vocabularies with new rows."""

from dataclasses import replace

import pandas as pd

from featnet_tf.columns import Category, History
from featnet_tf.columns.history import add_history_counts
from featnet_tf.data.frames import drop_empty_rows, find_present_names, to_frame
from featnet_tf.data.log import Log, to_log
from featnet_tf.schema.inference.streaming import KeyCounter
from featnet_tf.schema.roles import read_weights
from featnet_tf.schema.schema import Schema
from featnet_tf.types import PathLike, Table


def extend_schema(
    schema: Schema, table: Table | PathLike | Log, evict_after: int | None, verbose: bool
) -> tuple[Schema, bool]:
    """Return the schema with accumulated key counts, and whether `table` has the labels."""
    counted = [column for column in schema.features if isinstance(column, Category)]
    counters = {column.name: KeyCounter(column, schema.vocabulary_limits) for column in counted}
    label_names = [label.name for label in schema.labels]

    def count_chunk(frame: pd.DataFrame) -> tuple[int, bool]:
        hint, row_count = "New rows need every column that the model reads.", len(frame)
        for name, cells in schema.read(frame, list(counters), hint).items():
            counters[name].add(cells)
        if schema.is_aggregated and schema.weight:
            (cells,) = schema.read(frame, [schema.weight], hint).values()
            row_count = max(row_count, round(read_weights(cells).sum(dtype=float)))
        return row_count, len(find_present_names(frame, label_names)) == len(label_names)

    if (log := to_log(table)) is None:
        chunks = [count_chunk(drop_empty_rows(to_frame(table)))]
    else:
        chunks = list(log.drop_empty_rows().map(count_chunk, "Counting" * verbose))
    row_counts, have_labels = zip(*chunks, strict=True)
    counts = {name: counter.get_counts() for name, counter in counters.items()}
    grown = (
        x.accumulate_counts(
            add_history_counts(x, counted, counts), schema.vocabulary_limits, evict_after
        )
        for x in counted
        if not isinstance(x, History)
    )
    sizes = {"rows": sum(row_counts), "previous_rows": schema.total_rows}
    return replace(schema.replace_columns(grown), **sizes), all(have_labels)  # type: ignore[arg-type]
