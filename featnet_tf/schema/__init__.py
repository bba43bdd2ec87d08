"""The schema: the labels and the type of each column, inferred from data."""

from featnet_tf.schema.schema import Schema

__all__ = ["Schema"]
