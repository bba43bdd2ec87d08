"""The ensemble members that FeatNet trains beside its main network."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from featnet_tf.columns import Category, CategoryList, History
from featnet_tf.layers import target_statistics
from featnet_tf.layers.contrastive_loss import ContrastiveLoss
from featnet_tf.layers.dropout import Dropout
from featnet_tf.layers.embedding.categorical import SharedColumn
from featnet_tf.layers.embedding.history_filter import HistoryFilter
from featnet_tf.layers.target_statistics import TargetStatistics
from featnet_tf.network.graph import GATES, Network, build_network
from featnet_tf.preprocessing.encoder import CATEGORY_IDS, FOLD, NUMBERS, Encoder
from featnet_tf.types import SymbolicTensor
from featnet_tf.utils.seeding import Seeds

type Inputs = Mapping[str, SymbolicTensor]

_MAX_SLOTS = 1 << 21
_STATISTICS_UNITS, _STATISTICS_DROPOUT = 64, 0.1
# Both kernels are stored divided by this, so that Adam moves them this much faster than embeddings.
_LEARNING_RATE_MULTIPLIER = 4.0
_STATISTICS_DECAY = 0.004  # per step, up to 50,000 rows
_MAX_RAMPS = 256
_CONTRASTIVE_LOSS_WEIGHT = 3.0
_INVERSE_TEMPERATURE, _MIN_NORM = 3.0, 0.01


def build_statistics_member(
    encoder: Encoder, inputs: Inputs, gates: SymbolicTensor, seeds: Seeds, anchored: bool
) -> Network:
    """Build an MLP on the target statistics and the numbers, each scaled by its field's gate.

    Args:
        gates: `[1, M]`, 0 for a field that is pruned.
    """
    schema, categories = encoder.schema, encoder.parts[CATEGORY_IDS].columns
    hashes = [target_statistics.hash_vocabulary(x.name, x.vocabulary) for x in categories]
    # `extend` keeps the features that the member was trained on, whichever columns grow.
    initial_sizes = [x.initial_size for x in categories]
    columns = target_statistics.select_columns(initial_sizes)
    contexts = target_statistics.select_contexts(initial_sizes)
    sizes = np.array([len(x) for x in hashes], float)
    sizes = np.append(sizes, [sizes[x].prod() for x in contexts])[columns]
    key_counts = np.where(columns[0] == columns[1], 2 * sizes[0], sizes.prod(axis=0))
    slot_count = min(np.minimum(2 * key_counts, schema.total_rows).sum() + 256, _MAX_SLOTS)
    layer = TargetStatistics(
        columns.tolist(),
        contexts,
        hashes,
        2 ** math.ceil(math.log2(slot_count)) // target_statistics.SLOTS_PER_BUCKET,
        [label.is_probability for label in schema.labels],
        anchored,
        next(seeds),
        name="target_statistics",
    )
    tuples = [[index] for index in range(len(categories))] + contexts
    length = max(2, *map(len, tuples))
    # The fields of each feature, repeated to one length: [length, S].
    fields = np.transpose([np.resize(tuples[i] + tuples[j], length) for i, j in columns.T])
    own_inputs = {key: inputs[key] for key in (CATEGORY_IDS, NUMBERS) if key in inputs}
    own_inputs |= {FOLD: keras.Input((None,), dtype="int32", name=FOLD), GATES: gates}

    def compute_features(x: Inputs, seeds: Seeds) -> SymbolicTensor:
        feature_gates = ops.min(ops.take(x[GATES], fields, axis=1), axis=1, keepdims=True)
        parts = [
            keras.layers.Flatten(dtype="float32", name="statistics_flatten")(
                layer(x[CATEGORY_IDS], x[FOLD]) * feature_gates
            )
        ]
        if NUMBERS in x:
            count = x[NUMBERS].shape[1]
            number_gates = x[GATES][:, len(categories) : len(categories) + count]
            pieces = int(np.clip(_MAX_RAMPS // count, 1, 4))
            ramps = (ops.clip(x[NUMBERS] * pieces - index, 0, 1) for index in range(pieces))
            parts += [(2 * ramp - 1) * number_gates for ramp in ramps]  # each [B, numbers]
        hidden = hidden_layer(ops.concatenate(parts, axis=1))
        dropout = Dropout(_STATISTICS_DROPOUT, seed=next(seeds), name="statistics_dropout")
        return 2 * _LEARNING_RATE_MULTIPLIER**2 * dropout(hidden)

    output_initializer = keras.initializers.RandomNormal(
        0, 0.02 / _LEARNING_RATE_MULTIPLIER, next(seeds)
    )
    initializer = keras.initializers.VarianceScaling(
        _LEARNING_RATE_MULTIPLIER**-2, "fan_avg", "uniform", next(seeds)
    )
    hidden_layer = keras.layers.Dense(
        _STATISTICS_UNITS, "relu", kernel_initializer=initializer, name="statistics_hidden"
    )
    network = build_network(
        own_inputs, compute_features, schema, seeds, "statistics_", output_initializer
    )
    decay = _STATISTICS_DECAY * min(50_000 / schema.rows, 1)
    return replace(network, weight_decays=[(hidden_layer.kernel, decay)])


def build_history_member(
    encoder: Encoder, inputs: Inputs, seeds: Seeds, dim: int, l2: float, anchored: bool
) -> Network:
    """Build a weighted cosine of the filtered histories and the sum of the categories and lists."""
    layers: dict[str, Any] = {}
    for key, part in encoder.parts.items():
        column = part.columns[0]
        options = {"dim": dim, "l2": l2, "anchored": anchored}
        options |= {"seed": next(seeds), "name": f"history_member_{key}"}  # type: ignore[dict-item]
        if isinstance(column, History):
            owner, _, index = encoder.locate(column.of)
            layers[key] = HistoryFilter(items=SharedColumn(layers[owner], index), **options)
        elif type(column) in (Category, CategoryList):
            layers[key] = part.create_embedding(**options)

    def compute_direction(are_histories: bool) -> SymbolicTensor:
        keys = [k for k in layers if isinstance(layers[k], HistoryFilter) == are_histories]
        fields = [layers[k](inputs[k]) for k in keys]
        total = ops.cast(ops.sum(ops.concatenate(fields, axis=1), axis=1), "float32")
        return total * ops.rsqrt(ops.sum(total * total, axis=1, keepdims=True) + _MIN_NORM**2)

    candidates, queries = compute_direction(False), compute_direction(True)  # each [B, D]
    queries *= _INVERSE_TEMPERATURE
    network = build_network(
        {key: inputs[key] for key in layers},
        lambda *_: queries * candidates,
        encoder.schema,
        seeds,
        "history_",
        "ones",
    )
    losses = ContrastiveLoss(dtype="float32", name="history_contrast")(queries, candidates)
    return replace(network, positive_loss=_CONTRASTIVE_LOSS_WEIGHT * losses)
