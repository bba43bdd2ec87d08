"""Inferring a schema from more rows than memory holds.

A random sample decides the kinds and the scales. The keys and the labels are counted in all rows.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featnet_tf.columns import Category, CategoryList, Column, VocabularyLimits, apply_counts
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import concatenate_frames, find_label, read_column
from featnet_tf.data.log import Log
from featnet_tf.exceptions import DataError
from featnet_tf.labels import count_classes, create_label
from featnet_tf.schema.config import SchemaConfig
from featnet_tf.schema.inference.column_types import CONSTANT, ROW_IDENTIFIER, is_row_identifier
from featnet_tf.schema.inference.in_memory import InferenceResult
from featnet_tf.schema.inference.labels import infer_task
from featnet_tf.schema.roles import read_weights

SAMPLE_CELLS = 1 << 23
_LABELS_SHOWN = 12
_MAX_UNMERGED_CHUNKS = 256
_MIN_COUNTED_KEYS = 1 << 20  # under a low cap too, so that the most frequent keys are the true ones


class KeyCounter:
    """Counts one column's keys, chunk by chunk, in memory that grows with the distinct keys alone.

    Args:
        vocabulary_limits: Past twice `max_vocabulary` keys, only the most frequent are kept.
        fraction: The fraction of the distinct keys to count, selected by their hash.
    """

    def __init__(
        self, column: Column, vocabulary_limits: VocabularyLimits, fraction: float = 1.0
    ) -> None:
        self._column, self._fraction = column, fraction
        self._max_keys = max(vocabulary_limits.max_vocabulary, _MIN_COUNTED_KEYS)
        self._parts: dict[pa.DataType, list[pa.Table]] = {}  # chunks of a CSV differ in type
        self._empty_lists = 0

    def add(self, cells: ArrowColumn) -> None:
        """Count one chunk."""
        if isinstance(self._column, CategoryList):
            cells = lists = self._column.split(cells)
            self._empty_lists += lists.count_empty()
        else:
            cells = cells.to_scalars()
        values = cells.values
        if self._fraction < 1:
            values = values.filter(cells.hash_keys() < self._fraction * 2.0**63)
        parts = self._parts.setdefault(values.type, [])
        parts.append(pa.Table.from_struct_array(pc.value_counts(values)))
        if len(parts) > _MAX_UNMERGED_CHUNKS or sum(map(len, parts[1:])) > 2 * len(parts[0]):
            grouped = pa.concat_tables(parts).group_by("values", use_threads=False)
            merged = grouped.aggregate([("counts", "sum")]).rename_columns(["values", "counts"])
            if len(merged) > 2 * self._max_keys:
                merged = merged.sort_by([("counts", "descending")])[: self._max_keys]
            parts[:] = [merged]

    def get_counts(self) -> pd.Series:
        """Return each key's count, as `ArrowColumn.count_keys` would."""
        name, texts, repeats = self._column.name, [], []
        for parts in self._parts.values():
            table = pa.concat_tables(parts)
            text, codes = ArrowColumn.from_values(name, table["values"]).dictionary_encode()
            texts.append(text)
            repeats.append(np.bincount(codes, table["counts"].to_numpy(), len(text)))
        counts = ArrowColumn(name, pa.concat_arrays(texts)).count_keys(np.concatenate(repeats))
        if isinstance(self._column, CategoryList):
            counts[""] = self._empty_lists
        return counts


class SchemaScanner:
    """Passes over a log. The first, made at once, draws the sample.

    Attributes:
        rows: How many rows the log has.
        sample: All rows if they are few, or else some from throughout the log, in its order.
    """

    def __init__(self, log: Log, config: SchemaConfig, verbose: bool) -> None:
        self._log, self._config, self._verbose = log, config, verbose
        self.rows = cell_count = 0
        negative_values: dict[str, float] = {}
        rng, limit = np.random.default_rng(0), 1.0
        seen: dict[str, set[str]] = {label: set() for label in config.labels}
        kept: list[tuple[pd.DataFrame, np.ndarray]] = []  # rows, and their random priorities

        def draw(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
            priorities = rng.random(len(frame))
            for label, words in seen.items():
                cells = read_column(frame, find_label(frame, label))
                if config.get_positive(label) is None:  # a wrong label fails before a whole pass
                    create_label(
                        infer_task(config, label, cells), label, config.is_multi_label
                    ).read(cells, negative_values)
                text, codes = cells.to_scalars().dictionary_encode()
                for code, word in enumerate(text[:_LABELS_SHOWN].to_pylist()):
                    if word not in words and len(words) < _LABELS_SHOWN:  # a rare class stays too
                        words.add(word)
                        priorities[np.argmax(codes == code)] = 0
            self.rows += len(frame)
            return frame[priorities < limit], priorities[priorities < limit]

        for frame, priorities in log.map(draw, "Sampling" * verbose):
            kept.append((frame, priorities))
            cell_count += frame.size
            if cell_count > SAMPLE_CELLS:
                priorities = np.sort(np.concatenate([priorities for _, priorities in kept]))
                limit = priorities[SAMPLE_CELLS * 3 // 4 // frame.shape[1]]
                rows = concatenate_frames([part[priorities < limit] for part, priorities in kept])
                kept = [
                    (
                        rows,
                        np.concatenate([priorities[priorities < limit] for _, priorities in kept]),
                    )
                ]
                cell_count = rows.size
        self.sample = concatenate_frames([part for part, _ in kept])

    @contextlib.contextmanager
    def wrap_sample_errors(self) -> Iterator[None]:
        """Say so where an error counts the rows of the sample."""
        try:
            yield
        except DataError as error:
            if self.rows == len(self.sample):
                raise
            raise DataError(f"In a sample of {len(self.sample):,} rows: {error}") from error

    def recount(self, sampled: InferenceResult) -> InferenceResult:
        """Return what the sample gave, with the whole log's vocabularies and labels."""
        vocabulary_limits = self._config.for_labels(sampled.labels).vocabulary_limits
        columns, counters = sampled.columns, {}
        for column in columns:
            # A sample can miss a rare value, and the repeats of very many ids.
            if column.reason == ROW_IDENTIFIER:
                counters[column.name] = KeyCounter(
                    column, vocabulary_limits, sampled.rows / self.rows
                )
            elif isinstance(column, Category) or (
                column.reason == CONSTANT and read_column(self.sample, column.name).lengths is None
            ):
                counters[column.name] = KeyCounter(column, vocabulary_limits)
        totals = self._count_keys(counters, sampled)
        recounters = {
            column.name: KeyCounter(column, vocabulary_limits)
            for column in columns
            if column.reason == ROW_IDENTIFIER
            and not is_row_identifier(counters.pop(column.name).get_counts())
        }
        if recounters:
            self._count_keys(recounters, sampled)
        counters |= recounters
        counts = {name: counters.pop(name).get_counts() for name in list(counters)}

        def restore_column(column: Column) -> Column:
            if isinstance(column, Category) or len(counts.get(column.name, ())) <= 1:
                return column
            reason = "nearly constant" if column.reason == CONSTANT else "ids that seldom repeat"
            return Category(name=column.name, reason=reason, vocabulary=())

        columns = apply_counts(tuple(map(restore_column, columns)), counts, vocabulary_limits)
        return replace(sampled, columns=columns, totals=totals, rows=self.rows)

    def _count_keys(
        self, counters: Mapping[str, KeyCounter], sampled: InferenceResult
    ) -> np.ndarray:
        """Pass all rows to the counters, and return the labels' class totals."""
        labels = sampled.labels
        weight = sampled.roles.get("weight") if any(x.task == "rate" for x in labels) else None

        def add(frame: pd.DataFrame) -> np.ndarray:
            for name, counter in counters.items():
                counter.add(read_column(frame, name))
            values = [label.read(read_column(frame, label.name)) for label in labels]
            weights = None if weight is None else read_weights(read_column(frame, weight))
            return count_classes(np.stack(values, axis=1), weights)

        return np.sum(list(self._log.map(add, "Counting" * self._verbose)), axis=0)
