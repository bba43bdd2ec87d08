"""Files in which each record names its own fields: JSON Lines and TFRecord."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import pandas as pd
import tensorflow as tf
from google.protobuf.message import DecodeError

from featnet_tf.data.data_file import DataFile, get_chunk_row_count
from featnet_tf.exceptions import DataError, format_value

Records = list[dict[str, Any]]

_CELL_MEMORY_FACTOR = 64  # in a record of Python objects, against a number in an array


def read_json_lines(file: DataFile, read_all: bool) -> Iterator[pd.DataFrame]:
    """Read one JSON object a line. A key that a line lacks is missing there."""
    survey, chunks = _create_two_pass_readers(lambda: _iterate_json_objects(file), read_all)
    names = list({name: None for chunk in survey for record in chunk for name in record})
    # Type inference would convert ids to floats if one is missing.
    return (pd.DataFrame(chunk, columns=names, dtype=object) for chunk in chunks)


def read_examples(file: DataFile, read_all: bool) -> Iterator[pd.DataFrame]:
    """Read `tf.train.Example` records. A feature that ever has several values is a list."""
    survey, chunks = _create_two_pass_readers(lambda: _iterate_examples(file), read_all)
    kinds = {(name, len(x) > 1) for chunk in survey for row in chunk for name, x in row.items()}

    def build_column(records: Records, name: str) -> pd.Series:
        values = [record.get(name, []) for record in records]
        is_list = (name, True) in kinds
        return pd.Series(values if is_list else [x[0] if x else None for x in values], dtype=object)

    names = sorted({name for name, _ in kinds})
    return (pd.DataFrame({name: build_column(chunk, name) for name in names}) for chunk in chunks)


def _create_two_pass_readers(
    read: Callable[[], Iterator[dict[str, Any]]], read_all: bool
) -> tuple[Iterable[Records], Iterable[Records]]:
    """Return two iterators of chunks, since the columns are known only after a full pass."""

    def iterate_chunks() -> Iterator[Records]:
        chunk: Records = []
        for record in read():
            if not read_all and len(chunk) >= get_chunk_row_count(
                len(record) * _CELL_MEMORY_FACTOR
            ):
                yield chunk
                chunk = []
            chunk.append(record)
        yield chunk

    survey = iterate_chunks()
    first, second = next(survey), next(survey, None)
    return (
        ([first], [first]) if second is None else (chain([first, second], survey), iterate_chunks())
    )


def _iterate_json_objects(file: DataFile) -> Iterator[dict[str, Any]]:
    with file.open_text() as text:
        for number, line in enumerate(text, 1):
            if not (line := line.removeprefix("\ufeff").strip()):
                continue
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise DataError(
                    f"{file}, line {number}: {format_value(line)} is not a valid JSON object. "
                    "Write one object on each line."
                )
            yield record


def _iterate_examples(file: DataFile) -> Iterator[dict[str, list[Any]]]:
    compression = "GZIP" if file.compression == "gzip" else ""
    try:
        for batch in tf.data.TFRecordDataset(str(file.path), compression).batch(1024):
            for record in batch.numpy():
                features = tf.train.Example.FromString(record).features.feature
                yield {name: _get_feature_values(features[name]) for name in features}
    except (tf.errors.DataLossError, DecodeError) as error:
        raise DataError(
            f"{file} is not a valid TFRecord file of tf.train.Example records."
        ) from error


def _get_feature_values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []
