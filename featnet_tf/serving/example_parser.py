"""Serialized `tf.train.Example` records as served columns.

`tf.io.parse_example` wants one type for a feature, but the REST API sends 3 as an integer and 3.0
as a float whatever the model wants. So the records are taken apart as plain protocol buffers.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2

from featnet_tf.columns import CategoryList
from featnet_tf.data.arrow_column import get_delimiter
from featnet_tf.data.number_formats import REWRITES
from featnet_tf.preprocessing.encoder import Encoder

_LISTS = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
# Other text is scored as missing: an error would fail the whole batch, and echo the value.
_FLOAT = r"(?i)\s*[-+]?((\d{1,12}\.?\d{0,14}|\.\d{1,14})(e[-+]?\d{1,2})?|inf)\s*"
_MESSAGES = {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"}


class ExampleParser:
    """Reads features named as the columns, or as the served inputs. An absent one is missing."""

    def __init__(self, encoder: Encoder, served_names: Mapping[str, str]) -> None:
        self._encoder = encoder
        indexes = {name: index for index, name in enumerate(encoder.fields)}
        indexes = {served_names[name]: index for name, index in indexes.items()} | indexes
        pairs = tf.lookup.KeyValueTensorInitializer(list(indexes), list(indexes.values()))
        self.table = tf.lookup.StaticHashTable(pairs, default_value=-1)

    def __call__(self, records: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return one tensor for each column, as `serving_default` takes them."""
        # `features` repeats if a request has a `context`, and `decode_proto` would keep the last.
        # A BytesList reads field 1 as repeated, and concatenating messages merges them.
        _, (parts,) = _decode(records, "BytesList", ["value"], [tf.string])
        features = tf.strings.reduce_join(tf.ensure_shape(parts, [None, None]), axis=1)
        entries, owners, _ = _decode_repeated(features, "Features", "feature", tf.string)
        keys, values = _decode_singular(entries, "Features.FeatureEntry", "key", "value")
        fields, rows = self.table.lookup(keys), tf.cast(owners[:, 0], tf.int32)

        # Each cell's entry, counting from 1, or 0 if absent. If a key repeats, its last entry wins.
        known = fields >= 0
        indices = tf.tensor_scatter_nd_max(
            tf.zeros([len(self._encoder.fields), tf.size(records)], tf.int32),
            tf.boolean_mask(tf.stack([fields, rows], axis=1), known),
            tf.boolean_mask(tf.range(tf.size(keys)) + 1, known),
        )
        cells = tf.gather(tf.concat([[""], values], axis=0), indices)  # [M, B]

        columns: dict[str, tf.Tensor] = {}
        start = 0
        for part in self._encoder.parts.values():
            names, spec = [column.name for column in part.columns], part.get_request_spec()
            formats = [getattr(column, "format", None) for column in part.columns]
            items, lengths = _decode_items(
                tf.reshape(cells[start : start + len(names)], [-1]), spec, formats
            )
            first, start = part.columns[0], start + len(names)
            if isinstance(first, CategoryList) and first.separator:
                tensor = _join_items(items, lengths, get_delimiter(first.separator))
            elif isinstance(first, CategoryList):
                tensor = items
            else:
                tensor = _reshape_to_width(items, lengths, spec, names)
            shape = tf.concat([[len(names), tf.size(records)], tf.shape(tensor)[1:]], axis=0)
            columns |= zip(names, tf.unstack(tf.reshape(tensor, shape), len(names)), strict=True)
        return columns


def _join_items(items: tf.Tensor, lengths: tf.Tensor, separator: str) -> tf.Tensor:
    indices = tf.where(tf.sequence_mask(lengths))
    values = tf.gather_nd(items, indices)
    return tf.strings.unsorted_segment_join(values, indices[:, 0], tf.size(lengths), separator)


def _reshape_to_width(
    items: tf.Tensor, lengths: tf.Tensor, spec: tf.TensorSpec, names: list[str]
) -> tf.Tensor:
    """Lay out scalars, or vectors, each of which must be complete or absent."""
    width = spec.shape[1:].num_elements()
    wrong = tf.reduce_any(tf.reshape((lengths != 0) & (lengths != width), [len(names), -1]), axis=1)
    message = [f"These features must hold {width} value(s) or none:", tf.boolean_mask(names, wrong)]
    with tf.control_dependencies([tf.Assert(~tf.reduce_any(wrong), message)]):
        # If all are absent, there is one column of missing values.
        filled = tf.broadcast_to(items, [tf.size(lengths), width])
        return tf.reshape(filled, [-1, *spec.shape[1:]])


def get_missing_value(spec: tf.TensorSpec) -> str | float:
    """Return the value that means missing in a served input."""
    return "" if spec.dtype == tf.string else float("nan")


def _decode_items(
    cells: tf.Tensor, spec: tf.TensorSpec, formats: Sequence[str | None]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the values of serialized `Feature` messages in the spec's type, and their counts.

    The values are `[cells, longest]`, padded with missing values. Ragged ops are slow to export.

    Args:
        formats: The number format of each column, if it has one.
    """
    lists = zip(_LISTS, _decode_singular(cells, "Feature", *_LISTS), strict=True)
    kinds = (
        _decode_repeated(records, _MESSAGES[name], "value", _LISTS[name]) for name, records in lists
    )
    (text, *numbers), indices, counts = zip(*kinds, strict=True)
    column_indices = indices[0][:, 0] * len(formats) // tf.maximum(tf.size(cells, tf.int64), 1)
    for number_format in sorted(filter(None, set(formats))):
        plain = text
        for pattern, replacement in REWRITES[number_format]:
            plain = tf.strings.regex_replace(plain, pattern, replacement)
        text = tf.where(
            tf.gather([x == number_format for x in formats], column_indices), plain, text
        )
    values = [text, *numbers]
    values = tf.concat(
        [*map(cast_to_keys if spec.dtype == tf.string else _cast_to_numbers, values)], axis=0
    )
    lengths = tf.reduce_max(counts, axis=0)  # a feature holds only one of the three
    padding = tf.fill(
        [tf.size(cells), tf.maximum(tf.reduce_max(lengths), 1)], get_missing_value(spec)
    )
    return tf.tensor_scatter_nd_update(padding, tf.concat(indices, axis=0), values), lengths


def _cast_to_numbers(values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:
        return tf.strings.to_number(
            tf.where(tf.strings.regex_full_match(values, _FLOAT), values, "nan")
        )
    return tf.cast(values, tf.float32)


def cast_to_keys(values: tf.Tensor) -> tf.Tensor:
    """Write categories, of whatever type they arrived in, as their keys."""
    if values.dtype.is_floating:
        return _format_floats(values)
    if values.dtype == tf.bool:
        return tf.where(values, "True", "False")
    return values if values.dtype == tf.string else tf.strings.as_string(values)


def _format_floats(floats: tf.Tensor) -> tf.Tensor:
    bits = np.finfo(floats.dtype.as_numpy_dtype).nmant + 1
    message = f"A category arrived as a float of 2**{bits} or more, which merges ids. Send text."
    is_inexact = tf.math.is_finite(floats) & (tf.abs(floats) >= 2**bits)
    with tf.control_dependencies([tf.Assert(~tf.reduce_any(is_inexact), [message])]):
        is_integral = tf.math.is_finite(floats) & (floats == tf.floor(floats))
        integral = tf.strings.as_string(tf.cast(tf.where(is_integral, floats, 0), tf.int64))
        other = tf.where(tf.math.is_nan(floats), "", tf.strings.as_string(floats, shortest=True))
        return tf.where(is_integral, integral, other)


def _decode_singular(records: tf.Tensor, message: str, *fields: str) -> list[tf.Tensor]:
    """Return text or submessage fields, "" where they are absent."""
    _, values = _decode(records, message, fields, [tf.string] * len(fields))
    return [tf.reshape(value, [-1]) for value in values]


def _decode_repeated(
    records: tf.Tensor, message: str, field: str, dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return a field's values end to end, their record and element indices, and the counts."""
    sizes, (values,) = _decode(records, message, [field], [dtype])
    values.set_shape([None, None])
    counts = tf.reshape(sizes, [-1])
    indices = tf.where(tf.sequence_mask(counts, tf.shape(values)[1]))  # [n, 2]
    return tf.gather_nd(values, indices), indices, counts


def _decode(
    records: tf.Tensor, message: str, fields: Sequence[str], dtypes: Sequence[tf.DType]
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    padded = tf.concat([records, [""]], axis=0)  # the op refuses an empty batch
    sizes, values = tf.io.decode_proto(
        padded, f"tensorflow.{message}", fields, dtypes, _get_descriptors()
    )
    return sizes[:-1], [value[:-1] for value in values]


@cache
def _get_descriptors() -> bytes:
    """The definitions travel in the graph, so that the server need not have them linked in."""
    files = descriptor_pb2.FileDescriptorSet()
    for message in (tf.train.Feature, tf.train.Example):
        message.DESCRIPTOR.file.CopyToProto(files.file.add())
    return b"bytes://" + files.SerializeToString()
