"""Scoring encoded batches with the frozen network, which is faster on a long pass."""

import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.layers.embedding.base import FieldEmbedding
from featnet_tf.network import defaults
from featnet_tf.network.frozen import FrozenNetwork, precompute_ids
from featnet_tf.network.model import GraphModel
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.preprocessing.encoder import CATEGORY_IDS, POSITION_ID
from featnet_tf.types import EncodedInputs, Tensor
from featnet_tf.utils import keras_compat

_MIN_ROWS_PER_ID = 8  # from this ratio on, precomputing a column's ids saves time
_MAX_PRECOMPUTED_VALUES = 1 << 25

type FieldGroup = Callable[[EncodedInputs], Tensor]


def can_freeze(model: GraphModel) -> bool:
    """Return whether the frozen network computes what the model's `predict_step` would."""
    is_custom = keras_compat.is_overridden(model, "predict_step", "call", "__call__")
    return not is_custom and not model.jit_compile and model.compute_dtype == "float32"


def get_compile_threshold(model: GraphModel) -> float:
    """Return the row count from which freezing or XLA compilation saves time for this model."""
    dense_count = sum(
        math.prod(w.shape)
        for x in model.layers
        if not isinstance(x, FieldEmbedding)
        for w in x.trainable_weights
    )
    return defaults.get_compile_threshold(model.graph.max_layer_width, dense_count)


def create_frozen_scorer(
    model: GraphModel, row_count: int
) -> Callable[[InMemoryDataset], np.ndarray]:
    """Return a function that scores one batch, for a pass of about `row_count` rows."""
    network, offset = model.freeze(WeightStore(32)), model.graph.logit_offset
    precomputed = _select_precomputed_fields(network, row_count)
    others = sorted(set(network.active_fields) - set(precomputed))
    groups = [_build_precomputed_group(network, precomputed)] if precomputed else []
    groups += [build_computed_group(network, others)] if others else []
    head = network.build_head([fields for fields in (precomputed, others) if fields])
    compute_output = network.build_output()

    @tf.function(autograph=False)
    def score(inputs: EncodedInputs) -> Tensor:
        scores = compute_output(head([group(inputs) for group in groups]), inputs)  # [B, L]
        return offset(scores, inputs[POSITION_ID]) if offset else scores

    traced = score.get_concrete_function(model.encoder.get_encoded_specs())
    return lambda batch: traced(
        tf.nest.map_structure(tf.constant, model.encoder.add_fold_input(batch.inputs))
    ).numpy()


def build_computed_group(network: FrozenNetwork, fields: list[int]) -> FieldGroup:
    graph, stage = network.graph, network.build_field_stage(fields)
    embed = keras.Model({key: graph.inputs[key] for key in graph.embeddings}, graph.fields)

    def compute_group(inputs: EncodedInputs) -> Tensor:
        x = embed({key: inputs[key] for key in graph.embeddings})  # [B, M, D]
        if len(fields) < x.shape[1]:
            x = tf.gather(x, fields, axis=1)
        return stage(x, slice(None)) if stage else x

    return compute_group


def _select_precomputed_fields(network: FrozenNetwork, row_count: int) -> list[int]:
    """Return the categories whose ids repeat often, smallest first, within the memory limit."""
    layer = network.graph.embeddings.get(CATEGORY_IDS)
    if layer is None or not (stage := network.build_field_stage(network.active_fields[:1])):
        return []
    width, sizes = stage(tf.zeros((1, 1, layer.dim)), slice(None)).numpy().size, layer.sizes
    order = [field for field in np.argsort(sizes).tolist() if field in network.active_fields]
    fits = np.cumsum(sizes[order]) * width <= _MAX_PRECOMPUTED_VALUES
    return sorted(np.array(order)[fits & (sizes[order] * _MIN_ROWS_PER_ID <= row_count)].tolist())


def _build_precomputed_group(network: FrozenNetwork, fields: list[int]) -> FieldGroup:
    layer, stage = network.graph.embeddings[CATEGORY_IDS], network.build_field_stage(fields)
    assert stage is not None
    table = precompute_ids(layer.freeze(fields, network.store), stage, layer.sizes[fields])
    shifts = np.cumsum([0, *layer.sizes[fields[:-1]]]) - layer.unknown_rows[fields]
    return lambda inputs: tf.gather(table, tf.gather(inputs[CATEGORY_IDS], fields, axis=1) + shifts)
