"""The Keras model around a `ModelGraph`. It takes encoded tensors."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.metrics.compiled import flatten_labels
from featnet_tf.network.frozen import FrozenNetwork
from featnet_tf.network.graph import ModelGraph
from featnet_tf.network.weight_store import WeightStore
from featnet_tf.preprocessing.encoder import Encoder
from featnet_tf.types import Config, EncodedInputs, Logs, Tensor
from featnet_tf.utils import distribute, keras_compat


class GraphModel(keras.Model):
    """What training, inference and serving need of a model. `CTRModel` adds the raw-table API.

    Attributes:
        schema: The labels and column types.
        encoder: Converts raw columns to the tensors that `model(...)` takes.
        graph: The model's layers, as typed attributes.
        gains_from_xla: Whether XLA speeds up the architecture's training step on a CPU.
        is_jit_auto: Whether `compile` left `jit_compile` at "auto".
        training_digest: A digest of a sample of the rows of the last `fit`.
        step_cache: The trainer's traced step, which `compile` resets.
    """

    gains_from_xla: ClassVar[bool] = False
    predict_function: Any

    def __init__(self, encoder: Encoder, graph: ModelGraph, settings: Config, name: str | None):
        super().__init__(inputs=dict(graph.inputs), outputs=graph.outputs, name=name)
        self.schema, self.encoder, self.graph = encoder.schema, encoder, graph
        self.seed: int | None = settings["seed"]
        self.supports_jit = keras_compat.is_xla_reliable()
        self.is_jit_auto = True
        self.training_digest: str | None = None
        self.step_cache: object = None
        self._settings = json.dumps(settings)  # Keras would track a dict

    @property
    def settings(self) -> Config:
        """Every constructor argument, including the resolved defaults."""
        return json.loads(self._settings)

    @property
    def is_chief(self) -> bool:
        """Whether this is the worker that saves and exports."""
        return distribute.get_worker_index_and_count(self.distribute_strategy)[0] == 0

    @property
    def pruned_fields(self) -> tuple[str, ...]:
        """The fields that the model has pruned. They change no score."""
        return ()

    def freeze(self, store: WeightStore) -> FrozenNetwork:
        """Return the network in inference form. An architecture may override this for speed."""
        return FrozenNetwork(self.graph, store)

    def compute_loss(
        self,
        x: EncodedInputs | None = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Return the compiled loss, summed over the known labels, plus the regularizers."""
        penalty = sum(tf.cast(tf.reduce_sum(loss), tf.float32) for loss in self.losses)
        replica_count = self.distribute_strategy.num_replicas_in_sync
        return self.compute_data_loss(y, y_pred, sample_weight, training) + penalty / replica_count

    def compute_data_loss(
        self, y: Tensor, y_pred: Tensor, sample_weight: Tensor, training: bool = True
    ) -> Tensor:
        """Return `compute_loss` without the regularizers."""
        if training and (members := getattr(y_pred, "members", None)):
            # The value is the members' mean loss, and each member gets its full gradient.
            total = sum(self.compute_data_loss(y, member, sample_weight) for member in members)
            value = total / len(members)
            for losses in y_pred.positive_losses:
                total += self._average_over_positives(losses, y, sample_weight)
            return total - tf.stop_gradient(total - value)
        if self.schema.is_multi_label:
            y, y_pred, weights = flatten_labels(y, y_pred, sample_weight)
            sample_weight = weights * len(self.schema.labels)
        return keras_compat.compute_data_loss(self, y, y_pred, sample_weight)

    def _average_over_positives(self, losses: Tensor, y: Tensor, sample_weight: Tensor) -> Tensor:
        """Return the batch's mean of `losses`, `[B, 1]`, where the first label is positive."""
        labels = tf.cast(tf.reshape(y, [-1, len(self.schema.labels)])[:, 0], tf.float32)
        weights = tf.nn.relu(labels if self.schema.labels[0].is_probability else tf.sign(labels))
        if sample_weight is not None:
            weights *= tf.cast(tf.reshape(sample_weight, [-1]), tf.float32)
        mean = tf.reduce_mean(weights * tf.squeeze(losses, 1))
        return mean / self.distribute_strategy.num_replicas_in_sync

    def compute_metrics(
        self, x: EncodedInputs | None, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Logs:
        """Update the compiled metrics. With several labels, they pool all known values."""
        if self.schema.is_multi_label and len(self.metrics) > 1:
            is_known = tf.reshape(y, [-1]) >= 0
            y, y_pred, sample_weight = (
                part[is_known] for part in flatten_labels(y, y_pred, sample_weight)
            )
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def make_predict_function(self, force: bool = False) -> None:
        """Trace once for any batch size and list length. Keras would trace for each shape."""
        if self.run_eagerly:
            super().make_predict_function(force)
        elif force or self.predict_function is None:

            def predict_all(inputs: EncodedInputs) -> list[Tensor]:
                outputs = self.predict_step(inputs)
                return [outputs, *getattr(outputs, "members", ())]

            step = tf.function(predict_all, jit_compile=self.jit_compile, autograph=False)
            with keras_compat.unregister_custom_gradients():
                traced = step.get_concrete_function(self.encoder.get_encoded_specs())
            self.predict_function = lambda batches: traced(*batches[0])[0]
            self._predict_all = lambda inputs: traced(inputs)

    def predict_members(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the predictions of each member of the ensemble, `[members, B, L]`."""
        self.make_predict_function()
        tensors = tf.nest.map_structure(tf.constant, self.encoder.add_fold_input(inputs))
        if self.run_eagerly or keras_compat.is_overridden(self, "predict_step", "call"):
            return np.stack(super().call(tensors, training=False).members)
        return np.stack(self._predict_all(tensors)[1:])
