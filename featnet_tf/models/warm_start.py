"""Extending a trained model with the ids of new rows, to train on those rows alone.

Each embedding is regularized toward its previous value, in proportion to the rows that it has
seen: a diagonal Laplace approximation of the loss on the previous rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from featnet_tf.columns import Category, Column
from featnet_tf.exceptions import ArgumentError
from featnet_tf.input_pipeline.factory import DataSource
from featnet_tf.layers.embedding.base import AnchorableEmbedding
from featnet_tf.layers.embedding.categorical import CategoryEmbedding
from featnet_tf.layers.target_statistics import TargetStatistics
from featnet_tf.models.data_validation import validate_new_rows
from featnet_tf.network.model import GraphModel
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.schema.extension import extend_schema
from featnet_tf.utils import keras_compat, validation

_PRIOR_ROWS = 100.0  # the L2 regularizer holds an embedding as firmly as this many rows do
_MIN_DELTA_SCALE = 0.3  # so that the most frequent ids still follow a drift
_DELTA_SCALE = 0.5  # of an embedding that has no count


def extend_model[M: GraphModel](
    model: M, rows: DataSource, evict_after: int | None, force: bool, verbose: bool
) -> M:
    """See `CTRModel.extend`."""
    seen = [x.seen.numpy().any() for x in model.layers if isinstance(x, CategoryEmbedding)]
    if seen and not any(seen):
        raise ArgumentError("Only a trained model can be extended. Call `fit` first.")
    if evict_after is not None:
        validation.validate_integer("evict_after", evict_after)
    schema, has_labels = extend_schema(model.schema, rows, evict_after, verbose)
    means = validate_new_rows(Encoder(schema), rows, has_labels, force)
    schema, settings = replace(schema, recent_means=means), model.settings
    # The loss is a mean over the new rows. Summed over all rows, the L2 follows its default law.
    growth = schema.total_rows / model.schema.total_rows
    settings["l2"] *= model.schema.rows / schema.rows * growth ** (-1 / 3)
    settings["anchored"] = True
    if "pruning" in settings:  # more rows resolve smaller gains
        settings["pruning"] /= growth
    with model.distribute_strategy.scope(), keras_compat.use_dtype_policy(model.dtype_policy.name):
        model_class: Any = type(model)
        grown = model_class(schema, **settings, name=model.name)
        row_maps = {}
        for old, new in zip(model.layers, grown.layers, strict=True):
            if isinstance(new, CategoryEmbedding):
                row_maps[new.name], scales = _map_table_rows(model, grown, new)
                new.warm_start_rows(old, row_maps[new.name], scales)
            elif isinstance(new, AnchorableEmbedding):
                new.warm_start_from(old, _DELTA_SCALE)
            elif isinstance(new, TargetStatistics):
                new.warm_start_from(old)
            else:
                new.set_weights(old.get_weights())
        grown.graph.calibration.parameters.assign(model.graph.calibration.parameters)
        if model.compiled:
            grown.compile_from_config(model.get_compile_config())
            _copy_optimizer(model, grown, row_maps)
    return grown


def _map_table_rows(
    model: GraphModel, grown: GraphModel, layer: CategoryEmbedding
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index in the previous table, and its `delta_scale`."""
    previous, columns = (x.encoder.parts[layer.input.name].columns for x in (model, grown))
    if not isinstance(columns[0], Category):
        return np.arange(size := layer.sizes.sum()), np.full(size, _DELTA_SCALE)
    indices, scales, start = [], [], 0
    for old, new in zip(previous, columns, strict=True):
        keys = pd.Index(old.vocabulary, dtype=object)
        own = np.append(0, 1 + keys.get_indexer(pd.Index(new.vocabulary, dtype=object)))  # 0 if new
        indices.append(start + own)
        scales.append(_compute_delta_scales(old)[own])
        start += 1 + len(keys)
    return np.concatenate(indices), np.concatenate(scales)


def _compute_delta_scales(column: Column) -> np.ndarray:
    """Return the posterior's standard deviation over the prior's, for the unknown and each key."""
    assert isinstance(column, Category)
    if not column.counts:
        return np.full(1 + len(column.vocabulary), _DELTA_SCALE)
    scales = (1 + np.array(column.counts) / _PRIOR_ROWS) ** -0.5
    return np.append(_DELTA_SCALE, np.maximum(scales, _MIN_DELTA_SCALE))


def _copy_optimizer(model: GraphModel, grown: GraphModel, row_maps: dict[str, np.ndarray]) -> None:
    """Keras names a weight's moments after its path, and has no public accessor for them."""
    previous = {variable.name: variable for variable in model.optimizer.variables}
    for variable in (x for x in grown.optimizer.variables if x.name in previous):
        values = np.asarray(previous[variable.name].numpy())
        rows = next((x for name, x in row_maps.items() if f"{name}_table" in variable.name), None)
        variable.assign(values if rows is None else values[rows])
