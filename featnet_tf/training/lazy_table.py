"""Training an embedding table at a cost that does not depend on its size.

Under an L2 on the whole table, Adam moves every row at every step, and so does the weight average.
Here a row is unchanged until a batch needs it, and then the skipped steps are applied in closed
form.
"""

from collections.abc import Callable

import tensorflow as tf

from featnet_tf.layers.embedding.categorical import CategoryEmbedding
from featnet_tf.training.ema import WeightAverage, compute_ema_decay
from featnet_tf.training.optimizers import Adam
from featnet_tf.utils import keras_compat
from featnet_tf.utils.distribute import gather_rows

_FLUSH_BLOCK_ROWS = 1 << 13


class LazyTable:
    """Adam, the L2 and the average for the rows of one layer's table.

    An id may repeat among `rows`: each copy computes the same values. So no shape depends on the
    data, which XLA needs.
    """

    def __init__(self, layer: CategoryEmbedding, optimizer: Adam, average: WeightAverage) -> None:
        self.layer, self._optimizer, self._steps = layer, optimizer, average.steps
        self._state = (
            layer.table.value,
            *keras_compat.get_adam_moments(optimizer, layer.table),
            average.get_average(layer.table),
        )
        # How many steps each row has had. 64 bits, because a GPU holds no int32 variable.
        zeros = tf.zeros(layer.table.shape[0], tf.int64)
        self._last_update_step = tf.Variable(zeros, trainable=False)
        self._batch_indices = tf.Variable(zeros, trainable=False)  # workspace of `_sum_gradients`
        self._strategy = tf.distribute.get_strategy()
        # XLA cannot read the variables of another local device.
        is_one_device = (
            not tf.distribute.has_strategy() or len(self._strategy.extended.worker_devices) == 1
        )
        use_xla = is_one_device and not keras_compat.is_op_determinism_enabled()
        self._flush = tf.function(self._flush_rows, jit_compile=use_xla, autograph=False)

    def reset(self) -> None:
        """Mark every row as up to date."""
        self._last_update_step.assign(tf.fill(self._last_update_step.shape, self._steps))

    def begin_step(self, rows: tf.Tensor, l2: tf.Tensor) -> Callable[[tf.IndexedSlices], None]:
        """Bring up to date the rows that a step may read. Return what applies its gradient."""
        weights, means, squares, averages = self._state
        weight, mean, square, average, since = self._apply_skipped_steps(rows, l2)  # each [n, D]
        _scatter(weights, rows, weight)
        _scatter(averages, rows, average)
        # Made to depend on what was read, or XLA would copy the whole variable to preserve it.
        _scatter(self._last_update_step, rows, tf.maximum(since, self._steps + 1))

        def update(gradient: tf.IndexedSlices) -> None:
            adam, total = self._optimizer, self._sum_gradients(gradient, rows) + 2 * l2 * weight
            new_mean = mean + (1 - adam.beta_1) * (total - mean)
            new_square = square + (1 - adam.beta_2) * (tf.square(total) - square)
            change = new_mean / (tf.sqrt(new_square) + adam.epsilon)
            _scatter(
                weights, rows, weight - adam.compute_corrected_rate(adam.learning_rate) * change
            )
            _scatter(means, rows, new_mean)
            _scatter(squares, rows, new_square)

        return update

    def _sum_gradients(self, gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.Tensor:
        """Return the whole gradient of each of `rows`, which hold all of the gradient's."""
        # One of a row's copies wins this write, and the row's gradients are summed at its index.
        _scatter(self._batch_indices, rows, tf.range(tf.size(rows, tf.int64)))
        indices = gather_rows(self._batch_indices, gradient.indices)
        totals = tf.math.unsorted_segment_sum(gradient.values, indices, tf.size(rows))
        return tf.gather(totals, gather_rows(self._batch_indices, rows))

    def _apply_skipped_steps(self, rows: tf.Tensor, l2: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Return these rows' state after their skipped steps, and their last update step.

        In those steps, the L2 was their only gradient.
        """
        adam, l2_coefficient = self._optimizer, 2 * l2
        weight, mean, square, average = (gather_rows(x, rows) for x in self._state)  # each [n, D]
        since = gather_rows(self._last_update_step, rows)[:, None]
        skipped_steps = tf.cast(self._steps - since, tf.float32)  # [n, 1]

        # Adam's step size is held at what it is halfway. Then the L2 shrinks the row exponentially,
        # while the momentum from its last gradient runs out.
        l2_gradient_square = tf.square(l2_coefficient * weight)
        halfway = square + (1 - adam.beta_2 ** (skipped_steps / 2)) * (l2_gradient_square - square)
        size = adam.compute_corrected_rate(adam.learning_rate) * tf.math.rsqrt(
            halfway + adam.epsilon**2
        )
        shrinkage = size * l2_coefficient * skipped_steps
        momentum, left = mean - l2_coefficient * weight, adam.beta_1**skipped_steps
        span = (1 - left) / (1 - adam.beta_1)  # how many of the skipped steps momentum remembers
        drift = size * momentum * (adam.beta_1 * span)
        # The drift accumulates gradually, so it decays for only this fraction of the skipped steps.
        exposure = tf.math.divide_no_nan(skipped_steps - span, skipped_steps * (1 - left))
        new_weight = weight * tf.exp(-shrinkage) - drift * tf.exp(-shrinkage * exposure)
        lag = (weight - new_weight) * tf.math.divide_no_nan(span, skipped_steps)
        new_mean = l2_coefficient * (new_weight + lag) + momentum * left
        new_square = square + (1 - adam.beta_2**skipped_steps) * (
            l2_gradient_square / (1 + 2 * shrinkage) - square
        )

        # The average also lacks the row's last step. It takes a point on the way to the new weight:
        # the middle, or nearer the end if the row shrank fast or the average forgets fast.
        kept = compute_ema_decay(tf.maximum(since - 1, 0), tf.maximum(self._steps, 1))
        total_decay = shrinkage - tf.math.log(kept + 1e-20)
        start = weight - drift * tf.nn.relu(2 * exposure - 1)
        typical = new_weight + (start - new_weight) / (
            2 + total_decay * (total_decay / (total_decay + 3))
        )
        new_average = kept * average + (1 - kept) * typical
        return new_weight, new_mean, new_square, new_average, since[:, 0]

    def flush_updates(self, l2: tf.Tensor) -> None:
        """Bring every row up to date."""
        strategy, last = self._strategy, self._last_update_step.shape[0] - 1
        for start in range(0, last + 1, _FLUSH_BLOCK_ROWS):
            strategy.run(
                self._flush, (tf.minimum(tf.range(start, start + _FLUSH_BLOCK_ROWS), last), l2)
            )

    def _flush_rows(self, rows: tf.Tensor, l2: tf.Tensor) -> None:
        *state, since = self._apply_skipped_steps(rows, l2)
        for table, values in zip(self._state, state, strict=True):
            _scatter(table, rows, values)
        _scatter(self._last_update_step, rows, tf.maximum(since, self._steps))


def _scatter(table: tf.Variable, rows: tf.Tensor, values: tf.Tensor) -> None:
    table.scatter_update(tf.IndexedSlices(values, rows))
