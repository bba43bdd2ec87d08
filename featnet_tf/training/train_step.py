"""One training step as one graph: the gradient update, the L2 warm-up and the moving average."""

import functools
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.inference.frozen_predictor import get_compile_threshold
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.layers.embedding.base import FieldEmbedding
from featnet_tf.metrics.compiled import compute_compiled_metrics
from featnet_tf.network import defaults
from featnet_tf.network.model import GraphModel
from featnet_tf.training.ema import WeightAverage
from featnet_tf.training.lazy_table import LazyTable
from featnet_tf.training.optimizers import Adam
from featnet_tf.types import Logs, Tensor, TensorBatch
from featnet_tf.utils import distribute, keras_compat
from featnet_tf.utils.thread_limit import ThreadLimitedFunction

_XLA_FACTOR = 2.5  # compiling a training step takes longer than freezing a network


@dataclass(frozen=True)
class TrainStepConfig:
    """How a step is built. A model reuses its traced step while this is unchanged.

    Attributes:
        lazy_inputs: The inputs whose tables are updated only at the rows that a batch reads.
        limits_threads: Whether the step runs as a `ThreadLimitedFunction`.
        is_sharded: Whether each worker has its own batch.
        trainable_paths: The paths of the trainable weights.
    """

    use_xla: bool
    limits_threads: bool
    lazy_inputs: tuple[str, ...]
    is_sharded: bool
    trainable_paths: tuple[str, ...]


def choose_step_config(
    model: GraphModel, sample: InMemoryDataset, batch_size: int, row_count: int, is_sharded: bool
) -> TrainStepConfig:
    """Return the fastest configuration for about `row_count` rows in batches of one shape."""
    embeddings, optimizer = model.graph.embeddings, model.optimizer
    is_default = (
        type(optimizer) is Adam
        and optimizer.is_plain
        and not keras_compat.is_overridden(model, "train_step", "compute_loss")
    )

    def is_large(layer: FieldEmbedding) -> bool:
        readers = (key for key, other in embeddings.items() if other.get_table_owner() is layer)
        id_count = batch_size * sum(sample.inputs[key].shape[1] for key in readers)
        return defaults.is_large_table(layer.table.shape[0], id_count)

    lazy_inputs = tuple(
        key
        for key, layer in embeddings.items()
        if is_default and layer.get_table_owner() is layer and layer.trainable and is_large(layer)
    )
    exceeds_threshold = is_default and row_count > _XLA_FACTOR * get_compile_threshold(model)
    use_xla = bool(model.jit_compile or (exceeds_threshold and can_enable_xla(model)))
    paths = tuple(weight.path for weight in model.trainable_weights)
    is_local = model.distribute_strategy.num_replicas_in_sync == 1
    limits_threads = is_default and is_local and not use_xla and not keras_compat.has_accelerator()
    return TrainStepConfig(use_xla, limits_threads, lazy_inputs, is_sharded, paths)


def can_enable_xla(model: GraphModel) -> bool:
    """Return whether `fit` may enable XLA by itself. A custom loss or metric may not compile."""
    is_default = model.loss == "binary_crossentropy" and len(model.metrics) == 1
    is_allowed = model.is_jit_auto and model.supports_jit and not model.run_eagerly
    is_local = model.distribute_strategy.num_replicas_in_sync == 1
    is_deterministic = keras_compat.is_op_determinism_enabled()
    is_allowed &= all(layer.supports_jit for layer in model.layers)
    return model.gains_from_xla and is_default and is_allowed and is_local and not is_deterministic


def get_train_step(model: GraphModel, config: TrainStepConfig) -> "TrainStep":
    """Return the model's cached step if it has this configuration, or else a new one."""
    step = model.step_cache
    if not isinstance(step, TrainStep) or step.config != config:
        step = model.step_cache = TrainStep(model, config)
    return step


class TrainStep:
    """Trains on one batch `(x, y, sample_weight)` per call, and returns the logs."""

    def __init__(self, model: GraphModel, config: TrainStepConfig) -> None:
        self._model, self.config = model, config
        optimizer: keras.Optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        with model.distribute_strategy.scope():
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            momentum = optimizer.ema_momentum if optimizer.use_ema else None
            self.average = WeightAverage(model.trainable_weights, momentum)
            self._tables = [
                LazyTable(model.graph.embeddings[key], model.optimizer, self.average)
                for key in config.lazy_inputs
            ]
        if model.distribute_strategy.num_replicas_in_sync > 1:  # a replica cannot create variables
            ones = np.ones((1, len(model.schema.labels)), np.float32)
            compute_compiled_metrics(model, ones, ones, ones[:, 0])
        self._function = tf.function(self._run, reduce_retracing=True, jit_compile=config.use_xla)
        self._shapes: list[tf.TensorShape] = []
        self._limit_threads = functools.cache(ThreadLimitedFunction)

    def __call__(self, batch: TensorBatch) -> Logs:
        if self._model.run_eagerly:
            return self._run(batch)
        # Comparing shapes is faster than the dispatch of `tf.function`.
        if (shapes := [tensor.shape for tensor in tf.nest.flatten(batch)]) != self._shapes:
            with keras_compat.unregister_custom_gradients():
                graph = self._function.get_concrete_function(batch)
            self._graph = self._limit_threads(graph) if self.config.limits_threads else graph
            self._shapes = shapes
        return self._graph(batch)

    def reset_tables(self) -> None:
        """Mark every row as up to date, as it is at the start and after a restore."""
        for table in self._tables:
            table.reset()

    def flush_updates(self) -> None:
        """Apply the skipped steps to every row of the lazy tables."""
        for table in self._tables:
            table.flush_updates(self._compute_l2(table.layer))

    def _compute_l2(self, layer: FieldEmbedding) -> Tensor:
        model = self._model
        return defaults.compute_l2_warmup(layer.l2, model.optimizer.iterations, model.schema.rows)

    @tf.autograph.experimental.do_not_convert
    def _run(self, batch: TensorBatch) -> Logs:
        model = self._model

        def run_on_replica(shard: TensorBatch) -> Logs:
            logs = self._train_lazily(shard) if self._tables else model.train_step(shard)
            self._apply_weight_decays()
            self.average.update(exclude=[table.layer.table for table in self._tables])
            return logs

        layers = [layer for layer in model.layers if isinstance(layer, FieldEmbedding)]
        for layer in layers:
            layer.penalty.coefficient.assign(self._compute_l2(layer))
        logs = distribute.run_on_replicas(
            model.distribute_strategy, run_on_replica, batch, is_sharded=self.config.is_sharded
        )
        for layer in layers:  # `evaluate` and `train_on_batch` use the full coefficient
            layer.penalty.coefficient.assign(layer.l2)
        return logs

    def _apply_weight_decays(self) -> None:
        for member in self._model.graph.members:
            for weight, decay in member.weight_decays:
                if weight.trainable:
                    weight.assign(weight * (1 - decay))

    def _train_lazily(self, batch: TensorBatch) -> Logs:
        """Run Keras's training step, except that each `LazyTable` updates its own table."""
        model, (x, y, sample_weight), updates = self._model, batch, []
        for table in self._tables:
            rows = [
                layer.get_accessed_rows(x[key])
                for key, layer in model.graph.embeddings.items()
                if layer.get_table_owner() is table.layer
            ]
            rows = distribute.all_gather(tf.concat(rows, 0))
            updates.append(table.begin_step(rows, self._compute_l2(table.layer)))
        lazy_layers = [table.layer for table in self._tables]
        lazy = [layer.table for layer in lazy_layers]
        dense = [w for w in model.trainable_weights if not any(w is table for table in lazy)]
        replica_count = model.distribute_strategy.num_replicas_in_sync
        with tf.GradientTape() as tape:
            y_pred = model(x, training=True)
            losses = [z for layer in model.layers if layer not in lazy_layers for z in layer.losses]
            penalty = sum(tf.cast(loss, tf.float32) for loss in losses) / replica_count
            loss = model.compute_data_loss(y, y_pred, sample_weight) + penalty
        sparse_gradients, gradients = tape.gradient(loss, [lazy, dense])
        for update, gradient in zip(updates, sparse_gradients, strict=True):
            values, indices = map(distribute.all_gather, (gradient.values, gradient.indices))
            update(tf.IndexedSlices(values, indices))
        if dense:
            model.optimizer.apply(gradients, dense)
        else:
            model.optimizer.iterations.assign_add(1)
        model.metrics[0].update_state(loss * replica_count, sample_weight=tf.shape(y)[0])
        return model.compute_metrics(x, y, y_pred, sample_weight)
