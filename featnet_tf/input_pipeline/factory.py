"""Opening any supported data source as an `EncodedDataset`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from featnet_tf.data.log import Log, to_log
from featnet_tf.exceptions import ArgumentError
from featnet_tf.input_pipeline.batch_iterable import GeneratorAdapter, PyDatasetAdapter
from featnet_tf.input_pipeline.file_dataset import FileDataset
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.input_pipeline.protocol import EncodedDataset
from featnet_tf.input_pipeline.reading import Purpose, encode_table
from featnet_tf.input_pipeline.tf_dataset import TFDatasetAdapter
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.types import PathLike, Table

type DataSource = Table | PathLike | Log | tf.data.Dataset | Iterator[object] | EncodedDataset

_ADAPTERS: dict[type, Callable[..., EncodedDataset]] = {
    tf.data.Dataset: TFDatasetAdapter,
    keras.utils.PyDataset: PyDatasetAdapter,
    Iterator: GeneratorAdapter,
}


def open_dataset(
    encoder: Encoder,
    x: DataSource,
    y: Any = None,
    weights: Any = None,
    *,
    purpose: Purpose = "train",
    group: Any = None,
    segment: str | None = None,
    verbose: Any = False,
) -> EncodedDataset:
    """Encode a table, or wrap a path or a dataset. What is already encoded passes through."""
    if isinstance(x, EncodedDataset):
        return x
    options: dict[str, Any] = {"purpose": purpose, "group": group, "negative_values": {}}
    options["segment"] = segment
    read: Callable[..., InMemoryDataset] = partial(encode_table, encoder, **options)
    log = to_log(x)
    adapter = next((adapter for cls, adapter in _ADAPTERS.items() if isinstance(x, cls)), None)
    if log is None and adapter is None:
        return read(x, y, weights)
    if y is not None or weights is not None:
        raise ArgumentError(
            "Labels and weights cannot be passed beside a path or a dataset. A file holds them in "
            "columns (see `weight` in `Schema.infer`), and a dataset yields its own."
        )
    if not isinstance(group, str | int | None):
        raise TypeError("Beside a path or a dataset, `group` must be the name of a column.")
    if log is not None:
        return FileDataset(
            read, log if purpose == "predict" else log.drop_empty_rows(), bool(verbose)
        )
    assert adapter is not None
    return adapter(encoder, read, x)
