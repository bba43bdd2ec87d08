"""The training defaults. They follow from a table's size and shape alone."""

import math

import numpy as np
import tensorflow as tf

from featnet_tf.types import ArrayLike, Tensor

EMA_DECAY = 0.998
DIGEST_ROWS = 32_768  # checkpoints store a digest of this many
NORMALIZATION_ROWS = 2048  # on which batch normalization is fitted to the averaged weights
CALIBRATION_ROWS = 8192  # likewise the output bias
MIXTURE_ROWS = 32_768  # of the validation rows, on which the members are weighted
TYPICAL_EPOCHS, MAX_EPOCHS = 6, 100
EPOCHS_WITHOUT_VALIDATION = 1

_LARGE_TABLE_ROWS, _MAX_BATCH_SIZE = 300_000, 4096
_PATIENCE_STEPS = 120
_INITIAL_L2, _L2_WARMUP_STEPS = 0.002, 200


def get_max_batch_size(layer_width: int) -> int:
    """Return the largest batch size whose activations stay small on a wide table."""
    return _floor_power_of_two(min(_MAX_BATCH_SIZE, 2**20 / layer_width))


def get_default_batch_size(row_count: int, layer_width: int) -> int:
    """Return a batch size under which both it and the steps per epoch grow with the table."""
    size = min(_floor_power_of_two(4 * row_count**0.5), get_max_batch_size(layer_width))
    # A large table has enough steps, and gains from a less noisy gradient.
    return min(2 * size, _MAX_BATCH_SIZE) if row_count >= _LARGE_TABLE_ROWS else size


def get_scoring_batch_size(widest_layer: int) -> int:
    """Return a batch size that saturates matrix products, and fits in the cache."""
    return _floor_power_of_two(min(2**21 / widest_layer, 2048))


def _floor_power_of_two(size: float) -> int:
    return 2 ** int(math.log2(max(size, 64)))


def get_default_l2(row_count: int) -> float:
    """Return the L2 coefficient of the embeddings, which decreases with the row count."""
    return min(75_000 / row_count ** (4 / 3), 1.0)


def compute_l2_warmup(l2: float, step: Tensor, row_count: int) -> tf.Tensor:
    """Return the L2 coefficient at `step`. It warms up, or pure interactions would stay at 0.

    The warm-up is shorter on a small table, which would overfit during it.
    """
    progress = tf.minimum(tf.cast(step, tf.float32) / min(_L2_WARMUP_STEPS, row_count / 20), 1.0)
    return tf.maximum(l2 * progress**2, min(l2, _INITIAL_L2))


def is_large_table(row_count: int, ids_in_a_batch: int) -> bool:
    """Return whether sparse updates are faster. They cost several times as much per row."""
    return row_count > max(4 * ids_in_a_batch, 30_000)


def get_compile_threshold(layer_width: int, dense_weights: int) -> float:
    """Return the row count from which compiling or freezing the network saves time.

    A CPU trains on these in about eight seconds, and scores them in two.
    """
    return 10**11 / (dense_weights + 500 * layer_width)


def get_default_embedding_dim(row_count: int, field_count: int) -> int:
    """Return FeatNet's D: 16 on a large table and 8 on a small one, and less on a wide one."""
    dim, width = (16, 640) if row_count >= _LARGE_TABLE_ROWS else (8, 96)
    min_dim = 4 if field_count <= 80 else 2
    return int(np.clip(2 ** math.floor(math.log2(width / field_count)), min_dim, dim))


def get_default_heads(field_count: int) -> tuple[int, ...]:
    """Return FeatNet's F. On a wide table, the filter would take half of each step."""
    return (1,) if field_count <= 100 else ()


def get_default_cross_depth(row_count: int) -> int:
    """Return the depth of FeatNet's cross network."""
    return 2 if row_count >= _LARGE_TABLE_ROWS else 1


def get_default_hidden_units(row_count: int) -> tuple[int, ...]:
    """Return the widths of FeatNet's MLP."""
    return (128,) if row_count >= _LARGE_TABLE_ROWS else (64,)


def get_default_pruning(row_count: int, field_count: int, positive_rate: ArrayLike) -> float:
    """Return the pruning penalty, which is proportional to the entropy of a rare label.

    It decreases with more rows, which resolve smaller gains, and with more fields.
    """
    rates = np.clip(np.asarray(positive_rate), 1e-9, 1 - 1e-9)
    entropy = np.min(-rates * np.log(rates) - (1 - rates) * np.log1p(-rates))
    return float(80 / max(row_count, 50_000) * min(32 / field_count, 1.0) * min(2 * entropy, 1))


def get_default_cross_decay(row_count: int) -> float:
    """Return the cross network's weight decay: 0.002 up to 50,000 rows, then decreasing."""
    return 0.002 * min(50_000 / row_count, 1.0) ** 0.5


def get_stopping_rule(row_count: int, steps: int | None) -> tuple[int, float]:
    """Return the epochs to wait for a gain, and the fraction of the loss that counts as one.

    A large table resolves smaller gains, and its rare ids keep improving for many epochs.
    """
    if row_count >= _LARGE_TABLE_ROWS:
        return 2, 5e-4
    return min(math.ceil(_PATIENCE_STEPS / steps), 6) if steps else 2, 2e-3
