"""The names of an export's inputs and outputs."""

import hashlib
import keyword
import re
from collections import Counter

import tensorflow as tf

from featnet_tf.inference.keyed import get_score_names
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema import Schema

_ACCEPTED = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def input_names(schema: Schema) -> dict[str, str]:
    """Map each column that a model reads to the name of its served input."""
    columns = [column.name for column in schema.features]
    # TensorFlow keeps a name's case, but refuses two names that differ in nothing else.
    lowered = Counter(column.lower() for column in columns)
    return {
        column: column
        if _is_accepted(column) and (column.islower() or lowered[column.lower()] == 1)
        else _create_substitute_name(column)
        for column in columns
    }


def get_output_names(schema: Schema) -> list[str]:
    """Return the served name of each of the schema's `outputs`."""
    return list(schema.outputs) if schema.is_multi_label else get_score_names(schema)


def _is_accepted(name: str) -> bool:
    return bool(_ACCEPTED.fullmatch(name)) and not keyword.iskeyword(name) and name != "self"


def _create_substitute_name(column: str) -> str:
    """A hash, not a counter, tells names apart: so adding a column renames no other."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", column))
    stem = stem if stem[:1].isalpha() else f"column_{stem}".rstrip("_")
    return f"{stem}_{hashlib.sha256(column.encode()).hexdigest()[:6]}"


def get_input_specs(encoder: Encoder) -> dict[str, tf.TensorSpec]:
    """Map each column to the type and shape of its served input, under its served name."""
    names = input_names(encoder.schema)
    return {
        column: tf.TensorSpec.from_spec(spec, names[column])
        for column, spec in encoder.get_request_specs().items()
    }
