"""The subset step of FeatNet (the paper's FSGN)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from featnet_tf.exceptions import ArgumentError
from featnet_tf.types import Config, SymbolicTensor, Tensor
from featnet_tf.utils import validation

# A weight that starts below this can be pruned by the noise of the first few steps.
_MIN_INITIAL_WEIGHT = 0.1
# A subset whose weights sum to less than this is not normalized: the gradient would explode.
_EMPTY_SUBSET = 1e-8
# Under a penalty, S and P are stored divided by this, so that Adam moves them this much faster.
_LEARNING_RATE_MULTIPLIER = 10.0
_SMOOTHING = 0.05  # bounds the penalty's slope at a weight of 0


@keras.saving.register_keras_serializable(package="featnet_tf")
class SoftThresholdSubset(keras.layers.Layer):
    """Makes K weighted subsets of M fields: `[B, M, D]` to `[B, K, M, D]`.

    `W = relu(S - sigmoid(P))`, with S and P learned, each `[K, M]`. Each row of W is divided
    by its sum, and subset k is `W[k, :, None] * x`. A weight of 0 removes a field from a subset.

    Every field starts with a positive weight in some subset: if the random draw prunes a field,
    its best entry is moved to the top of S's range and the bottom of P's (or below it, if the
    ranges leave no weight above zero).

    Args:
        subsets: K, the number of subsets.
        weight_range: S starts uniformly in this range, which lies within [0, 1].
        threshold_range: P starts uniformly in this range.
        seed: Seeds the weight initializers.
        penalty: About what each kept field adds to the loss. Above 0, the thresholds learn: a
            field that lowers the loss by less is pruned, and a pruned weight can return.
        warmup_steps: The thresholds and the penalty warm up over this many training steps,
            because a pure interaction takes time to emerge.
        return_gates: Whether to also return the mean of W over the subsets times M, `[1, M]`.

    Examples:
        >>> SoftThresholdSubset(5)(keras.ops.ones((2, 7, 16))).shape
        TensorShape([2, 5, 7, 16])
    """

    def __init__(
        self,
        subsets: int,
        weight_range: Sequence[float] = (0.2, 1.0),
        threshold_range: Sequence[float] = (-4.0, 1.0),
        seed: int | None = None,
        penalty: float = 0.0,
        warmup_steps: int = 800,
        return_gates: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subsets = validation.validate_integer("subsets", subsets)
        self.weight_range = validation.validate_interval("weight_range", weight_range)
        self.threshold_range = validation.validate_interval("threshold_range", threshold_range)
        low, high = self.weight_range
        if low < 0 or not 0 < high <= 1:
            raise ArgumentError(
                f"`weight_range` must lie within [0, 1] and end above 0. Received {weight_range!r}."
            )
        self.seed, self.return_gates = seed, return_gates
        self.warmup_steps = validation.validate_integer("warmup_steps", warmup_steps)
        self.penalty = validation.validate_range("penalty", penalty, 0)
        self._multiplier = _LEARNING_RATE_MULTIPLIER if self.penalty else 1.0
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: Sequence[int]) -> None:
        field_count = input_shape[1]
        self.strengths, self.thresholds = (
            self.add_weight(
                name=name,
                shape=start.shape,
                initializer=keras.initializers.Constant(start / self._multiplier),
                autocast=False,
            )
            for name, start in zip(
                ("S", "P"), self._sample_initial_values(field_count), strict=True
            )
        )
        if self.penalty:
            self.steps = self.add_weight((), "zeros", trainable=False, autocast=False, name="steps")
            self.strengths.regularizer = _CallableRegularizer(self._compute_penalty)
        self.input_spec = keras.InputSpec(ndim=3, axes={1: field_count})

    def _sample_initial_values(self, field_count: int) -> tuple[np.ndarray, np.ndarray]:
        # Without a seed, follow the global state that `keras.utils.set_random_seed` sets.
        rng = np.random if self.seed is None else np.random.default_rng(self.seed)
        strengths = rng.uniform(*self.weight_range, (self.subsets, field_count))  # [K, M]
        thresholds = rng.uniform(*self.threshold_range, (self.subsets, field_count))  # [K, M]
        margins = strengths - _sigmoid(thresholds)
        lost = np.flatnonzero(margins.max(axis=0) < _MIN_INITIAL_WEIGHT)
        best = margins.argmax(axis=0)[lost]
        strength, threshold = self.weight_range[1], self.threshold_range[0]
        if strength <= _sigmoid(threshold):
            threshold = math.log(strength / (2 - strength))  # its sigmoid is strength / 2
        strengths[best, lost], thresholds[best, lost] = strength, threshold
        return strengths, thresholds

    def subset_weights(self) -> Tensor:
        """Return W, `[K, M]`. A row sums to 1, or to 0 where the whole subset is pruned."""
        cuts = ops.sigmoid(self._multiplier * self.thresholds)
        margins = self._multiplier * self.strengths - self._compute_warmup_factor() * cuts
        weights = ops.relu(margins)  # [K, M]
        if self.penalty:  # the same values, with a gradient where they are 0 too
            weights = ops.stop_gradient(weights) + (margins - ops.stop_gradient(margins))
        totals = ops.sum(weights, axis=1, keepdims=True)  # [K, 1]
        return weights / ops.where(totals > _EMPTY_SUBSET, totals, ops.ones_like(totals))

    def _compute_warmup_factor(self) -> Tensor:
        return ops.square(ops.minimum(self.steps / self.warmup_steps, 1.0)) if self.penalty else 1.0

    def _compute_penalty(self) -> Tensor:
        """Return the penalty: a concave count of the retained fields, since W's rows sum to 1."""
        normalized_weights = (
            ops.mean(self.subset_weights(), axis=0) * self.strengths.shape[1]
        )  # [M]
        count = ops.sum(ops.sqrt(normalized_weights + _SMOOTHING) - _SMOOTHING**0.5)
        return self.penalty * self._compute_warmup_factor() * count

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training and self.penalty and self.trainable:
            self.steps.assign_add(1.0)
        subset_weights = self.subset_weights()  # [K, M]
        weights = ops.cast(subset_weights, self.compute_dtype)
        field_count, width = inputs.shape[1:]
        # Flat, because a CPU is slow to broadcast along several axes.
        flat = ops.reshape(inputs, (-1, field_count * width))
        copies = ops.concatenate([flat] * self.subsets, 1) if self.subsets > 1 else flat
        weights = ops.ravel(ops.expand_dims(weights, -1) * ops.ones(width, self.compute_dtype))
        outputs = ops.reshape(copies * weights, (-1, self.subsets, field_count, width))
        return (outputs, _compute_gates(subset_weights)) if self.return_gates else outputs

    def compute_gates(self) -> Tensor:
        """Return the second output that `return_gates` adds."""
        return _compute_gates(self.subset_weights())

    def compute_output_spec(self, inputs: SymbolicTensor, training: bool = False) -> object:
        outputs = keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        gates = keras.KerasTensor((1, inputs.shape[1]), self.variable_dtype)
        return (outputs, gates) if self.return_gates else outputs

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return (input_shape[0], self.subsets, *input_shape[1:])

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "subsets": self.subsets,
            "weight_range": self.weight_range,
            "threshold_range": self.threshold_range,
            "seed": self.seed,
            "penalty": self.penalty,
            "warmup_steps": self.warmup_steps,
            "return_gates": self.return_gates,
        }


def _compute_gates(weights: Tensor) -> Tensor:
    return ops.mean(weights, axis=0, keepdims=True) * weights.shape[1]


class _CallableRegularizer(keras.regularizers.Regularizer):
    """A term of the loss that reads several weights. Unlike `add_loss`, it needs no call."""

    def __init__(self, compute: Callable[[], Tensor]) -> None:
        self._compute = compute

    def __call__(self, _: Any) -> Tensor:
        return self._compute()


def _sigmoid(values: Tensor) -> Tensor:
    return (1 + np.tanh(values / 2)) / 2
