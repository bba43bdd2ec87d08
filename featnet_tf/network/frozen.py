"""A trained network in inference form, for exports and long `predict` calls."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.layers.batch_normalization import BatchNormalization
from featnet_tf.layers.calibration import calibrate_logits
from featnet_tf.layers.ensemble import mix_logits
from featnet_tf.layers.target_statistics import TargetStatistics
from featnet_tf.network.graph import GATES, ModelGraph, Network
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.preprocessing.encoder import FOLD
from featnet_tf.types import EncodedInputs, Tensor, TensorFunction

# Maps the embeddings of a slice of its fields, `[B, m, D]`, to `[B, m, ...]`.
type FieldStage = Callable[[Tensor, slice], Tensor]
# Maps groups of fields, each `[B, m, ...]` or a shared `[1, m, ...]`, to logits, `[B, L]`.
type Head = Callable[[Sequence[Tensor]], Tensor]


class FrozenNetwork:
    """Splits a network into a per-field stage, and a head in which the fields interact.

    Args:
        gates: The input `GATES` of the other members, if they have one.

    Attributes:
        active_fields: The indices of the fields that can change the network's logits.
    """

    def __init__(
        self, graph: ModelGraph, store: WeightStore, gates: np.ndarray | None = None
    ) -> None:
        self.graph, self.store, self._gates = graph, store, gates
        self.active_fields = list(range(graph.fields.shape[1]))

    def build_output(
        self, shared_fields: Sequence[int] = ()
    ) -> Callable[[Tensor, EncodedInputs], Tensor]:
        """Return the function from the head's logits and the encoded inputs to the predictions.

        Args:
            shared_fields: The fields that are equal in all rows of a call.
        """
        graph, add_array = self.graph, self.store.add_array
        constants = {GATES: self._gates, FOLD: np.zeros((1, 0), np.int32)}
        parameters = add_array(graph.calibration.parameters.numpy())
        members, mixture = [], None
        if graph.mixture:
            coefficients, bias = graph.mixture.get_weights()
            is_used = np.append(True, coefficients[1:].any(axis=1))
            mixture = graph.mixture.prior_logits, coefficients[is_used], bias
            members = [
                (x.inputs, _freeze_model(_create_member_model(x, shared_fields), self.store))
                for x in itertools.compress(graph.members, is_used[1:])
            ]

        def compute_output(logits: Tensor, inputs: EncodedInputs) -> Tensor:
            values = {**inputs, **constants}
            others = [
                apply([tf.convert_to_tensor(values[key]) for key in keys])
                for keys, apply in members
            ]
            logits = mix_logits([logits, *others], *mixture) if mixture else logits
            return graph.activation.call(calibrate_logits(logits, parameters))

        return compute_output

    def build_field_stage(self, fields: Sequence[int]) -> FieldStage | None:
        """Return the computation that depends on one field at a time, if there is any."""
        return None

    def build_head(self, groups: Sequence[Sequence[int]]) -> Head:
        """Return the rest of the network, for fields that arrive in these groups."""
        compute_logits = _freeze_model(fold_batch_normalization(self.graph.network), self.store)
        order = [field for group in groups for field in group]

        def apply_head(tensors: Sequence[Tensor]) -> Tensor:
            fields = join_groups(tensors)
            if order != sorted(order):
                fields = tf.gather(fields, tf.math.invert_permutation(order), axis=1)
            return compute_logits(fields)

        return apply_head


def _create_member_model(member: Network, shared_fields: Sequence[int]) -> keras.Model:
    def call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, TargetStatistics):  # categories are the first fields
            kwargs["shared_columns"] = tuple(shared_fields)
        return layer(*args, **kwargs)

    body = keras.Model(list(member.inputs.values()), member.logits)
    return keras.models.clone_model(body, clone_function=lambda same: same, call_function=call)


def _freeze_model(body: keras.Model, store: WeightStore) -> TensorFunction:
    """Return the model as a function of constants, which the graph optimizer can fold."""
    state = [
        [store.add_array(variable.numpy(), variable.dtype) for variable in variables]
        for variables in (body.trainable_variables, body.non_trainable_variables)
    ]
    return lambda inputs: body.stateless_call(*state, inputs, training=False)[0]


def fold_batch_normalization(network: Network) -> keras.Model:
    """Return the network with each MLP normalization folded into the preceding dense layer."""
    body = keras.Model(network.inputs, network.logits)
    norms = {id(x.input): x for x in body.layers if isinstance(x, BatchNormalization)}

    def replace_layer(layer: keras.Layer) -> keras.Layer:
        if layer in norms.values():
            return keras.layers.Identity(dtype=layer.dtype_policy)
        if not isinstance(layer, keras.layers.Dense) or id(layer.output) not in norms:
            return layer
        norm = norms[id(layer.output)]
        gamma, beta, mean, variance = norm.get_weights()
        gain = gamma / np.sqrt(variance + norm.epsilon)
        return keras.layers.Dense(
            layer.units,
            kernel_initializer=lambda *_, **__: layer.kernel.numpy() * gain,
            bias_initializer=lambda *_, **__: beta - mean * gain,
            dtype=layer.dtype_policy,
        )

    return keras.models.clone_model(body, clone_function=replace_layer)


def precompute_ids(embed: TensorFunction, stage: FieldStage, sizes: Sequence[int]) -> Tensor:
    """Apply `stage` once to every id of columns with these vocabulary sizes: `[ids, ...]`."""
    starts = np.cumsum([0, *sizes]).tolist()

    def compute_column(index: int) -> Tensor:
        ids = tf.range(starts[index], starts[index + 1])[:, None]  # [V, 1]
        return tf.squeeze(stage(embed(ids), slice(index, index + 1)), axis=1)

    return tf.concat([compute_column(index) for index in range(len(sizes))], axis=0)


def is_shared(group: Tensor) -> bool:
    """Return whether a group has the static batch size 1, and so applies to all rows."""
    return bool(group.shape[0] == 1)


def join_groups(groups: Sequence[Tensor]) -> Tensor:
    """Concatenate groups of fields, broadcasting the shared ones to the batch size."""
    row_count = tf.shape(next((x for x in groups if not is_shared(x)), groups[0]))[0]
    return tf.concat(
        [tf.broadcast_to(x, [row_count, *x.shape[1:]]) if is_shared(x) else x for x in groups], 1
    )
