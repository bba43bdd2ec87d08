"""Pooling a history with a learned Fourier filter along time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from featnet_tf.layers.embedding.categorical import PADDING
from featnet_tf.layers.embedding.history import SharedTableEmbedding
from featnet_tf.layers.fourier_filter import compute_impulse_response
from featnet_tf.types import Tensor

_WINDOW = 24  # the most recent items that are read
_INITIAL_DECAY = 0.85  # per step back in time
_SPECTRUM_SCALE = 3.0  # offsets the 1 / length of the inverse transform, for Adam's step size


class HistoryFilter(SharedTableEmbedding):
    """Maps the candidate's id and then the history's, `[B, 1 + L]`, to `[B, 1, D]`.

    Each of the D channels is filtered along time, as in FMLP-Rec (Zhou et al., 2022), and read
    at the latest item. The filter starts as an exponential decay, so recent items count most.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filter_real, self.filter_imag = (
            self.add_weight((self.dim, _WINDOW // 2 + 1), "zeros", autocast=False, name=name)
            for name in ("filter_real", "filter_imag")
        )

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        items = ids[:, 1:]  # [B, L], oldest first, then padding
        lengths = tf.reduce_sum(tf.cast(items != PADDING, tf.int32), axis=1, keepdims=True)
        window = tf.minimum(tf.shape(items)[1], _WINDOW)
        rows, lags = tf.unstack(tf.where(tf.range(window) < lengths), 2, axis=1)  # each [n]
        ends = tf.shape(items)[1] * tf.range(tf.shape(items)[0]) + tf.squeeze(lengths, 1) - 1
        indices = tf.gather(ends, rows) - tf.cast(lags, tf.int32)
        vectors = self.items.lookup(items, indices, training)  # [n, D]
        taps = _SPECTRUM_SCALE * compute_impulse_response(
            self.filter_real, self.filter_imag, _WINDOW
        )
        taps = tf.transpose(taps + _INITIAL_DECAY ** np.arange(_WINDOW, dtype=np.float32))  # [T, D]
        pooled = tf.math.segment_sum(vectors * tf.gather(taps, lags), rows)  # every row has an item
        pooled *= tf.math.rsqrt(tf.cast(tf.minimum(lengths, _WINDOW), tf.float32))
        return tf.cast(tf.expand_dims(pooled, 1), self.compute_dtype)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], 1, self.dim)
