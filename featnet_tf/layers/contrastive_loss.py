"""A loss that contrasts each row's candidate with the candidates of other rows."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from featnet_tf.types import Tensor
from featnet_tf.utils import distribute

_NEGATIVE_COUNT = 128


class ContrastiveLoss(keras.layers.Layer):
    """Maps queries and candidates, each `[B, D]`, to a sampled softmax loss per row, `[B, 1]`.

    The negatives are the first candidates of the batch. Outside training the loss is 0.
    """

    def call(self, queries: Tensor, candidates: Tensor, training: bool = False) -> Tensor:
        if not training:
            return tf.zeros_like(queries[:, :1])
        count = _NEGATIVE_COUNT // tf.distribute.get_strategy().num_replicas_in_sync
        negatives = distribute.all_gather(candidates[:count])  # [n, D]
        logits = tf.matmul(queries, negatives, transpose_b=True)  # [B, n]
        positives = tf.reduce_sum(queries * candidates, axis=1, keepdims=True)
        return tf.nn.softplus(tf.reduce_logsumexp(logits, axis=1, keepdims=True) - positives)

    def compute_output_shape(self, queries_shape: Sequence[int]) -> tuple[int, ...]:
        return (queries_shape[0], 1)
