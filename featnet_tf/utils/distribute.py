"""Collectives that make training on several devices match training on one.

Replica r of R takes the rows `r::R` of a batch.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def _get_replica_context() -> Any:
    """Return the current replica context, if there are several replicas."""
    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def all_reduce_sum(tensor: tf.Tensor) -> tf.Tensor:
    """Sum a tensor over the replicas."""
    context = _get_replica_context()
    return context.all_reduce("SUM", tensor) if context else tensor


def all_gather(vector: tf.Tensor) -> tf.Tensor:
    """Concatenate the replicas' vectors."""
    context = _get_replica_context()
    return context.all_gather(vector, 0) if context else vector


def gather_rows(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Read `rows` of a variable. `tf.gather` would first copy the whole of a mirrored one."""
    if isinstance(variable, tf.distribute.DistributedValues):
        variable = next(local for local in variable.values if local.device == variable.device)
    return tf.gather(variable, rows)


def draw_row_noise(rows: Any, seed: keras.random.SeedGenerator) -> tf.Tensor:
    """Draw a number in [0, 1) for each row, the same one whichever replica has the row."""
    context = _get_replica_context()
    count = context.num_replicas_in_sync if context else 1
    noise = keras.random.uniform((rows * count,), dtype="float32", seed=seed)
    return noise[context.replica_id_in_sync_group :: count] if context else noise


def run_on_replicas(
    strategy: tf.distribute.Strategy, step: Callable[[Any], Any], batch: Any, *, is_sharded: bool
) -> Any:
    """Run `step` on each replica's shard of the batch, and return the first replica's result.

    Args:
        is_sharded: Whether the batch is this worker's own, and not one that all workers hold.
    """
    if strategy.num_replicas_in_sync == 1:
        return strategy.run(step, (batch,))
    count = len(strategy.extended.worker_devices) if is_sharded else strategy.num_replicas_in_sync

    def run_on_shard() -> Any:
        first = _get_replica_context().replica_id_in_sync_group % count
        x, y, weights = tf.nest.map_structure(lambda tensor: tensor[first::count], batch)
        # Keras averages the replicas' mean losses, which would favour the rows of a smaller part.
        fraction = tf.cast(count * tf.size(weights) / tf.size(batch[2]), weights.dtype)
        return step((x, y, weights * fraction))

    return strategy.experimental_local_results(strategy.run(run_on_shard))[0]


def get_worker_index_and_count(strategy: tf.distribute.Strategy) -> tuple[int, int]:
    """Return this process's index among the workers, and their number. The chief is 0."""
    if strategy.num_replicas_in_sync == 1:
        return 0, 1
    own = len(strategy.extended.worker_devices)
    replicas = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    first = strategy.experimental_local_results(replicas)[0]
    return int(first) // own, strategy.num_replicas_in_sync // own


def gather_from_workers(strategy: tf.distribute.Strategy, array: np.ndarray) -> np.ndarray:
    """Concatenate each worker's array. Every worker must call this."""
    values = _create_gather_function(strategy)(array.astype(np.float64).ravel()).numpy()
    return values.astype(array.dtype).reshape(-1, *array.shape[1:])


@functools.cache
def _create_gather_function(strategy: tf.distribute.Strategy) -> Callable[[np.ndarray], tf.Tensor]:
    """Return a cached all-gather function. `strategy.gather` would trace at every call."""

    def run_on_replica(values: tf.Tensor) -> tf.Tensor:
        index = _get_replica_context().replica_id_in_sync_group % len(
            strategy.extended.worker_devices
        )
        return all_gather(
            values[: tf.where(index == 0, tf.size(values), 0)]
        )  # once for each worker

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64)], autograph=False)
    def gather(values: tf.Tensor) -> tf.Tensor:
        return strategy.experimental_local_results(strategy.run(run_on_replica, (values,)))[0]

    return gather
