"""FeatNet's frozen network, with all request-independent computation constant-folded.

The first filter block treats each field alone, up to its layer normalization. That needs only each
subset's sum and sum of squares, and the dense layer after it is linear. So a field that all rows
share is computed once, and one pruned from every subset is a constant. In the cross network such
a field is 0 throughout, and its weights are dropped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from featnet_tf.layers import CrossNetwork, SoftThresholdSubset
from featnet_tf.layers.fourier_filter import EPSILON, FourierFilter
from featnet_tf.layers.interaction.cross_network import apply_crosses
from featnet_tf.network.blocks import compute_field_gain
from featnet_tf.network.frozen import (
    FieldStage,
    FrozenNetwork,
    Head,
    fold_batch_normalization,
    is_shared,
    join_groups,
)
from featnet_tf.network.graph import ModelGraph
from featnet_tf.network.weight_store import WeightStore


@dataclass(frozen=True)
class FeatNetParts:
    """The layers that are specific to FeatNet."""

    subsets: SoftThresholdSubset
    filters: Sequence[FourierFilter]
    cross_network: CrossNetwork | None
    rescale: bool
    ungated_fields: Sequence[int]  # those that a member reads without the subsets

    @classmethod
    def from_layers(
        cls, layers: Sequence[keras.Layer], rescale: bool, ungated_fields: Sequence[int]
    ) -> Self:
        subsets, filters, crosses = (
            [layer for layer in layers if isinstance(layer, layer_type)]
            for layer_type in (SoftThresholdSubset, FourierFilter, CrossNetwork)
        )
        return cls(subsets[0], filters, next(iter(crosses), None), rescale, ungated_fields)


class Affine(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray


class FrozenFeatNet(FrozenNetwork):
    """Fields have the shape `[B, m, K, D]`, before the last block's normalization.

    Where there is a cross network, its input is appended after the K subsets.
    """

    def __init__(self, graph: ModelGraph, store: WeightStore, parts: FeatNetParts) -> None:
        super().__init__(graph, store, parts.subsets.compute_gates().numpy())
        weights = parts.subsets.subset_weights().numpy().T  # [M, K]
        self._weights = weights * (len(weights) if parts.rescale else 1)
        self._cross_gains = compute_field_gain(len(weights)) * self._weights.mean(axis=1)  # [M]
        self._crosses = parts.cross_network.crosses if parts.cross_network else []
        self._has_crosses = bool(self._crosses)
        self._layers = _get_dense_layers(graph)
        if self._has_crosses:  # the output unit reads the MLP, and then the crosses
            kernel, bias = self._layers.pop()
            kernel, self._cross_output = np.split(kernel, [-len(weights) * graph.fields.shape[2]])
            self._layers.append(Affine(kernel, bias))
        self._blocks = parts.filters
        # A model that pruned everything keeps one field, to determine the batch size.
        gated = np.flatnonzero(self._weights.any(axis=1)).tolist()
        self.active_fields = sorted({*gated, *parts.ungated_fields}) or [0]

    def _get_kernel(self, block: FourierFilter) -> np.ndarray:
        kernel = block.compute_folded_kernel().numpy().astype(np.float64)  # [K*M, D, H]
        return kernel.reshape(*self._weights.shape[::-1], *kernel.shape[1:]).swapaxes(0, 1)

    def build_field_stage(self, fields: Sequence[int]) -> FieldStage:
        block, keep = self._blocks[0], self.store.add_array
        kernel = (self._get_kernel(block) * self._weights[..., None, None])[list(fields)]
        _, subsets, width, hidden = kernel.shape  # [m, K, D, H]
        kernel1 = keep(kernel.swapaxes(1, 2).reshape(-1, width, subsets * hidden))
        bias1, kernel2, bias2 = (keep(w.numpy()) for w in (block.bias1, block.kernel2, block.bias2))
        cross_gains = keep(self._cross_gains[list(fields), None].repeat(width, axis=1))  # [m, D]

        def apply_stage(x: tf.Tensor, which: slice) -> tf.Tensor:
            kernel = kernel1 if which == slice(None) else kernel1[which]
            y = tf.reshape(tf.transpose(x, [1, 0, 2]) @ kernel, [-1, hidden])  # [m*B*K, H]
            y = _apply_dense(tf.nn.relu(tf.nn.bias_add(y, bias1)), kernel2, bias2)
            y = tf.transpose(tf.reshape(y, [x.shape[1], -1, subsets * width]), [1, 0, 2])
            if self._has_crosses:
                y = tf.concat(
                    [tf.reshape(y, [-1, x.shape[1], subsets * width]), x * cross_gains[which]], 2
                )
            return tf.reshape(y, [-1, x.shape[1], subsets + self._has_crosses, width])

        return apply_stage

    def build_head(self, groups: Sequence[Sequence[int]]) -> Head:
        filtered = self._build_filter_branch(groups)
        if not self._has_crosses:
            return filtered
        crossed = self._build_cross_branch([field for group in groups for field in group])

        def apply_head(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
            parts = [tf.split(y, [y.shape[2] - 1, 1], axis=2) for y in tensors]
            subsets, means = zip(*parts, strict=True)
            return filtered(subsets) + crossed(join_groups(means))

        return apply_head

    def _build_cross_branch(self, order: list[int]) -> Callable[[tf.Tensor], tf.Tensor]:
        """Return the cross network's logits, `[B, L]`, from these fields, `[B, m, 1, D]`."""
        keep = self.store.add_array
        kept = np.arange(len(self._cross_output)).reshape(len(self._weights), -1)[order].ravel()

        def restrict_weights(cross: Sequence[keras.Variable]) -> list[tf.Tensor]:
            *factors, bias = (weight.numpy() for weight in cross)
            factors[0] = factors[0][kept]
            factors[-1] = factors[-1][:, kept]
            return [keep(array) for array in (*factors, bias[kept])]

        crosses = [restrict_weights(cross) for cross in self._crosses]
        output = keep(self._cross_output[kept])
        return lambda x: apply_crosses(tf.reshape(x, [-1, len(kept)]), crosses) @ output

    def _build_filter_branch(self, groups: Sequence[Sequence[int]]) -> Head:
        """Return the filters' and the MLP's term of the logits."""
        first, keep = self._blocks[0], self.store.add_array
        fields, subsets = self._weights.shape
        pruned = sorted(set(range(fields)) - set(self.active_fields))
        at_zero = _apply_dense(
            tf.nn.relu(first.bias1.value)[None], first.kernel2.value, first.bias2.value
        )
        constant = np.tile(at_zero.numpy(), (1, len(pruned), subsets, 1))  # [1, pruned, K, D]
        if len(self._blocks) == 1:
            return self._build_mlp(groups, pruned, constant)

        # After the first normalization every field depends on the whole row.
        order = [field for group in (*groups, pruned) for field in group]
        later = [self._build_later_block(index, order) for index in range(1, len(self._blocks))]
        mlp, constants = (
            self._build_mlp([order], [], constant[:, :0]),
            [keep(constant)] if pruned else [],
        )

        def apply_head(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
            y = join_groups([*tensors, *constants])
            for block in later:
                y = block(y, slice(None))
            return mlp([y])

        return apply_head

    def _build_later_block(self, index: int, order: list[int]) -> FieldStage:
        """The previous block's normalization, and this block up to its own."""
        previous, block, keep = self._blocks[index - 1], self._blocks[index], self.store.add_array
        kernel = self._get_kernel(block)[order]  # [M, K, D, H]
        gamma, beta = (w.numpy()[order][:, None, :, None] for w in (previous.gamma, previous.beta))
        kernel1 = keep(gamma * kernel)
        bias1 = keep((beta * kernel).sum(axis=2, keepdims=True) + block.bias1.numpy())
        kernel2, bias2 = keep(block.kernel2.numpy()), keep(block.bias2.numpy())
        fields, subsets, width, hidden = kernel.shape

        def apply_stage(y: tf.Tensor, _: slice) -> tf.Tensor:
            mean, scale = _compute_mean_and_scale(_compute_sums(y), fields * width)
            y = (y - _tile_per_element(mean, width)) * _tile_per_element(scale, width)
            y = tf.nn.relu(tf.transpose(y, [1, 2, 0, 3]) @ kernel1 + bias1)  # [M, K, B, H]
            y = _apply_dense(tf.reshape(y, [-1, hidden]), kernel2, bias2)
            y = tf.transpose(tf.reshape(y, [fields * subsets, -1, width]), [1, 0, 2])
            return tf.reshape(y, [-1, fields, subsets, width])

        return apply_stage

    def _build_mlp(
        self, groups: Sequence[Sequence[int]], pruned: list[int], constant: np.ndarray
    ) -> Head:
        """The last normalization and the prediction MLP.

        With the gain folded into the first kernel W, each subset adds
        `scale * (y @ W - mean * sum(W))` to the first layer.
        """
        (fields, subsets), keep = self._weights.shape, self.store.add_array
        first, *others = self._layers
        gamma, beta = (
            w.numpy()[:, :, None] for w in (self._blocks[-1].gamma, self._blocks[-1].beta)
        )
        width = gamma.shape[1]
        kernel = first.kernel.reshape(subsets, fields, width, -1)  # [K, M, D, U]
        bias = keep(first.bias + np.einsum("kmdu,md->u", kernel, beta[..., 0], dtype=np.float64))
        kernel = (gamma * kernel).swapaxes(0, 1)  # [M, K, D, U]
        units = kernel.shape[-1]
        kernels = [keep(kernel[list(group)].reshape(-1, units)) for group in groups]
        for_mean = keep(kernel.sum(axis=(0, 2), dtype=np.float64))  # [K, U]
        pruned_product = keep(np.einsum("mkd,mkdu->ku", constant[0], kernel[pruned]))  # [K, U]
        pruned_sums = keep(_compute_sums(tf.constant(constant)))
        layers = [(keep(layer.kernel), keep(layer.bias)) for layer in others]
        # Spreads a shared row over K rows, each holding one subset: [K, 1, K, 1].
        one_subset = np.eye(subsets, dtype=np.float32)[:, None, :, None]

        def apply_head(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
            mean, scale = _compute_mean_and_scale(
                sum(map(_compute_sums, tensors), pruned_sums), fields * width
            )
            for_all_rows, terms = tf.convert_to_tensor(pruned_product), []
            for y, own_kernel in zip(tensors, kernels, strict=True):
                size = own_kernel.shape[0]
                if is_shared(y):
                    for_all_rows += tf.reshape(y * one_subset, [subsets, size]) @ own_kernel
                else:
                    scaled = y * _tile_per_element(scale, width)
                    terms.append(tf.reshape(scaled, [-1, size]) @ own_kernel)  # [B, U]
            factors = tf.concat([scale, scale * mean], axis=1)  # [B, 2K]
            # Subtracted, because TensorFlow's optimizer fails on MatMul, BiasAdd, Add, Relu.
            x = tf.add_n([tf.nn.bias_add(terms[0], bias), *terms[1:]])
            x -= factors @ tf.concat([-for_all_rows, for_mean], axis=0)
            for layer_kernel, layer_bias in layers:
                x = tf.nn.bias_add(tf.nn.relu(x) @ layer_kernel, layer_bias)
            return x

        return apply_head


def _apply_dense(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, kernel), bias))


def _compute_sums(y: tf.Tensor) -> tf.Tensor:
    """Return each subset's sum and sum of squares: `[B, m, K, D]` to `[2, B, K]`."""
    return tf.reduce_sum(tf.stack([tf.reduce_sum(x, axis=1) for x in (y, tf.square(y))]), axis=-1)


def _compute_mean_and_scale(sums: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    mean, mean_square = tf.unstack(sums / count)  # each [B, K]
    return mean, tf.math.rsqrt(tf.nn.relu(mean_square - tf.square(mean)) + EPSILON)


def _tile_per_element(values: tf.Tensor, width: int) -> tf.Tensor:
    """`[B, K]` to `[B, 1, K, D]`: broadcasting along the last axis as well would be slow."""
    return tf.tile(tf.reshape(values, [-1, 1, values.shape[1], 1]), [1, 1, 1, width])


def _get_dense_layers(graph: ModelGraph) -> list[Affine]:
    """Return the MLP's layers and the output unit, with batch normalization folded in."""
    dense = (
        layer
        for layer in fold_batch_normalization(graph.network).layers
        if isinstance(layer, keras.layers.Dense)
    )
    return [Affine(*layer.get_weights()) for layer in dense]
