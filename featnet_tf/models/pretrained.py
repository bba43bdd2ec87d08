"""Initializing embeddings from pretrained vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from featnet_tf.columns import Category, CategoryList, read_vectors
from featnet_tf.data.arrow_column import ArrowColumn
from featnet_tf.data.frames import drop_empty_rows, to_series
from featnet_tf.data.log import to_log
from featnet_tf.exceptions import DataError, format_value, format_values
from featnet_tf.network.model import GraphModel
from featnet_tf.schema import Schema

_MAX_RMS = 0.03  # about the size that training gives an informative column


def read_pretrained(
    schema: Schema, pretrained: Mapping[str, Any], dim: int
) -> tuple[Schema, dict[str, pd.DataFrame]]:
    """Return the schema with the vectors' ids in it, and each column's vectors by key, `[V, D]`."""
    known = {x.name: x for x in schema.features if type(x) in (Category, CategoryList)}
    vectors, columns = {}, []
    for name, arguments in pretrained.items():
        if not isinstance(column := known.get(str(name)), Category):
            raise DataError(f"`pretrained` names {name!r}. Choose from {format_values(known)}.")
        table = _read_vector_table(f"pretrained {name}", arguments)
        if column.vocabulary and not table.index.isin(column.vocabulary).any():
            raise DataError(
                f"The vectors for {name!r} are of ids such as {format_value(table.index[0])}, and "
                "none is "
                f"among the column's, such as {format_value(column.vocabulary[0])}. Index them by "
                "id."
            )
        columns.append(column.add_keys(table.index, schema.max_vocabulary))
        vectors[column.name] = pd.DataFrame(
            _resize_vectors(table.to_numpy(np.float64), dim), table.index
        )
    return schema.replace_columns(columns), vectors


def initialize_from_vectors(model: GraphModel, vectors: Mapping[str, pd.DataFrame]) -> None:
    """Anchor each column's ids at their vectors."""
    for name, table in vectors.items():
        key, part, index = model.encoder.locate(name)
        indices = pd.Index(part.columns[index].vocabulary).get_indexer(table.index)
        layer = model.graph.embeddings[key]
        layer.anchor_column(index, indices[indices >= 0], table.to_numpy()[indices >= 0])


def _read_vector_table(name: str, arguments: Any) -> pd.DataFrame:
    if (log := to_log(arguments)) is not None:
        frame = drop_empty_rows(log.read())
        arguments = frame.set_index(frame.columns[0])
    elif isinstance(arguments, Mapping | pd.Series):
        arguments = (
            to_series([x for _, x in arguments.items()]).set_axis(list(arguments.keys())).to_frame()
        )
    if not isinstance(arguments, pd.DataFrame) or not arguments.size:
        raise DataError(f"`{name}` must be a path, or vectors by id in a DataFrame or a dict.")
    keys = ArrowColumn.from_values(name, arguments.index.to_series()).keys()
    if keys.has_duplicates:
        raise DataError(
            f"`{name}` has the id {format_value(keys[keys.duplicated()][0])} twice. Keep one."
        )
    cells = [ArrowColumn.from_values(name, values) for _, values in arguments.items()]
    values = np.column_stack(
        [x.to_numbers() if x.lengths is None else read_vectors(x, x.lengths.max()) for x in cells]
    )
    if not (is_complete := np.isfinite(values).all(axis=1)).all():
        raise DataError(
            f"`{name}` lacks a number for the id {format_value(keys[is_complete.argmin()])}."
        )
    return pd.DataFrame(values, keys)


def _resize_vectors(vectors: np.ndarray, dim: int) -> np.ndarray:
    """Project vectors to width `dim` by PCA, and scale them like trained embeddings."""
    if vectors.shape[1] > dim:
        vectors = vectors - vectors.mean(axis=0)
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -dim:]
    vectors = vectors * _MAX_RMS / max(np.sqrt(np.mean(vectors**2)), _MAX_RMS)
    return np.pad(vectors, [(0, 0), (0, dim - vectors.shape[1])])
