"""The column types. Each module defines one: its learned state and its encoder."""

from featnet_tf.columns.base import Column, ColumnEncoder, ColumnSpec, Ignored, VocabularyLimits
from featnet_tf.columns.category import Category, CategoryEncoder, Position
from featnet_tf.columns.category_list import CategoryList, ListEncoder
from featnet_tf.columns.history import History, HistoryEncoder, apply_counts
from featnet_tf.columns.number import Number, NumberEncoder
from featnet_tf.columns.text import Text, TextEncoder
from featnet_tf.columns.timestamp import Timestamp, TimestampEncoder
from featnet_tf.columns.vector import Vector, VectorEncoder, read_vectors

# This is the order of a model's fields. Stored weights depend on it, so only append.
ENCODERS: dict[type[Column], type[ColumnEncoder]] = {
    Category: CategoryEncoder,
    Number: NumberEncoder,
    CategoryList: ListEncoder,
    Vector: VectorEncoder,
    Timestamp: TimestampEncoder,
    History: HistoryEncoder,
    Text: TextEncoder,
}
KINDS: dict[str, type[Column]] = {x.kind: x for x in ENCODERS} | {
    x.kind: x for x in (Ignored, Position)
}

__all__ = [
    "ENCODERS", "KINDS", "Category", "CategoryEncoder", "CategoryList", "Column", "ColumnEncoder",
    "ColumnSpec", "History", "Ignored", "Number", "Position", "Text",
    "Timestamp", "Vector",
    "VocabularyLimits", "apply_counts", "read_vectors",
]  # fmt: skip
