"""The filter block of FeatNet (the paper's FIFN), computed without an FFT."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import initializers, ops

from featnet_tf.types import Config, Tensor
from featnet_tf.utils import validation
from featnet_tf.utils.keras_compat import is_xla_reliable
from featnet_tf.utils.seeding import spawn_seeds

EPSILON = 1e-5


@keras.saving.register_keras_serializable(package="featnet_tf")
class FourierFilter(keras.layers.Layer):
    """One filter block, on `[B, K, M, D]` or `[B, M, D]`. The output has the input's shape.

    Each of F heads computes `x + irfft(w * rfft(x))` along D, with a learned complex w for each
    subset and field. The heads are concatenated and pass through a shared MLP
    (`F*D -> F*D//2 -> D`, ReLU after both), then a layer normalization over `[M, D]`.

    A filter is a circular convolution, so everything before the first ReLU is linear in x. Each
    call folds it into one `[D, F*D//2]` matrix for each subset and field, at a cost that does not
    depend on the batch. The frequency weights stay the parameters.

    Args:
        heads: F, the number of filters for each subset and field.
        seed: Seeds the weight initializers.

    Examples:
        >>> FourierFilter(4)(keras.ops.ones((2, 5, 7, 16))).shape
        TensorShape([2, 5, 7, 16])
    """

    def __init__(self, heads: int, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = validation.validate_integer("heads", heads)
        self.seed = seed
        self.input_spec = keras.InputSpec(min_ndim=3, max_ndim=4)
        self.supports_jit = is_xla_reliable()

    def build(self, input_shape: Sequence[int]) -> None:
        *subsets, field_count, width = input_shape[1:]
        hidden = max(1, self.heads * width // 2)
        spectrum = (*subsets, self.heads, field_count, width // 2 + 1)
        seeds = spawn_seeds(self.seed)

        def create_weight(name: str, shape: tuple[int, ...], initializer: Any) -> keras.Variable:
            # The fold and the normalization stay in full precision under a mixed policy.
            return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

        self.filter_real, self.filter_imag = (
            create_weight(name, spectrum, initializers.RandomNormal(stddev=0.02, seed=next(seeds)))
            for name in ("filter_real", "filter_imag")
        )
        self.kernel1 = create_weight(
            "kernel1", (self.heads * width, hidden), initializers.GlorotUniform(next(seeds))
        )
        self.bias1 = create_weight("bias1", (hidden,), "zeros")
        self.kernel2 = create_weight(
            "kernel2", (hidden, width), initializers.GlorotUniform(next(seeds))
        )
        self.bias2 = create_weight("bias2", (width,), "zeros")
        self.gamma = create_weight("gamma", (field_count, width), "ones")
        self.beta = create_weight("beta", (field_count, width), "zeros")
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))

    def _to_constant(self, array: np.ndarray) -> Tensor:
        return ops.convert_to_tensor(array, self.variable_dtype)

    def compute_taps(self) -> Tensor:
        """Return each head as a circular convolution, `[K, F, M, D]`, its skip included."""
        width = self.gamma.shape[1]
        taps = compute_impulse_response(self.filter_real, self.filter_imag, width)
        return taps + self._to_constant(np.eye(width)[0])  # the skip connection is a tap at lag 0

    def compute_folded_kernel(self) -> Tensor:
        """Return filter, skip connection and first dense layer as one `[K*M, D, H]` kernel."""
        field_count, width = self.gamma.shape
        compute_taps = ops.swapaxes(
            ops.reshape(self.compute_taps(), (-1, self.heads, field_count, width)), 1, 2
        )
        compute_taps = ops.reshape(compute_taps, (-1, self.heads * width))  # [K*M, F*D]

        # Input position j, delayed by a lag, meets the kernel's row (j + lag) mod D.
        rows = (np.arange(width)[:, None] + np.arange(width)) % width  # [D, D]
        kernel = ops.reshape(self.kernel1, (self.heads, width, -1))  # [F, D, H]
        delayed = ops.matmul(self._to_constant(np.eye(width)[rows.ravel()]), kernel)  # [F, D*D, H]
        folded = ops.matmul(
            compute_taps, ops.reshape(delayed, (self.heads * width, -1))
        )  # [K*M, D*H]
        return ops.reshape(folded, (-1, width, self.kernel1.shape[1]))

    def call(self, inputs: Tensor) -> Tensor:
        kernel1, bias1, kernel2, bias2 = (
            ops.cast(weight, self.compute_dtype)
            for weight in (self.compute_folded_kernel(), self.bias1, self.kernel2, self.bias2)
        )
        pairs, width, hidden = kernel1.shape
        x = ops.swapaxes(ops.reshape(inputs, (-1, pairs, width)), 0, 1)  # [K*M, B, D]
        x = ops.relu(ops.add(ops.reshape(ops.matmul(x, kernel1), (-1, hidden)), bias1))
        x = ops.relu(ops.add(ops.matmul(x, kernel2), bias2))  # [K*M*B, D]
        x = ops.swapaxes(ops.reshape(x, (pairs, -1, width)), 0, 1)  # [B, K*M, D]
        gamma, beta = ops.ravel(self.gamma), ops.ravel(self.beta)
        x = ops.cast(ops.reshape(x, (-1, gamma.shape[0])), self.variable_dtype)  # [B*K, M*D]
        x = ops.add(_standardize(x) * gamma, beta)
        return ops.cast(ops.reshape(x, (-1, *inputs.shape[1:])), self.compute_dtype)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(input_shape)

    def get_config(self) -> Config:
        return {**super().get_config(), "heads": self.heads, "seed": self.seed}


def compute_impulse_response(real: Tensor, imag: Tensor, width: int) -> Tensor:
    """Return `irfft(real + 1j * imag, width)`, as two matrix products."""
    units = np.eye(width // 2 + 1)
    cosines, sines = (
        ops.convert_to_tensor(np.fft.irfft(x, width), real.dtype) for x in (units, 1j * units)
    )
    return ops.matmul(real, cosines) + ops.matmul(imag, sines)


@ops.custom_gradient
def _standardize(x: Tensor) -> Tensor:
    """Standardize each row. Automatic differentiation of this takes twice as long."""

    def compute_row_means(values: Tensor) -> Tensor:
        return ops.mean(values, axis=1, keepdims=True)

    x = x - compute_row_means(x)
    scale = ops.rsqrt(compute_row_means(x * x) + EPSILON)
    y = x * scale
    return (
        y,
        lambda upstream: (
            (upstream - compute_row_means(upstream) - y * compute_row_means(upstream * y)) * scale
        ),
    )
