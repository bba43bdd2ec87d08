"""Opening the tables and schemas that commands read."""

from collections.abc import Callable

import pandas as pd

from featnet_tf.data.log import Log
from featnet_tf.schema import Schema
from featnet_tf.types import Config

type Reader = Callable[[str], Log]


def infer_schema(rows: pd.DataFrame | Log, schema_options: Config) -> Schema:
    """Infer a schema from the given arguments of `Schema.infer`, and print it."""
    schema = Schema.infer(rows, **schema_options)
    print(schema, end="\n\n")
    return schema
