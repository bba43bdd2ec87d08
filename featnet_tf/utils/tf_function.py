"""Running the export's TensorFlow code on a table's arrays."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

TEXT = tf.TensorSpec([None], tf.string)
_BUFFERS = (tf.TensorSpec([1], tf.string), tf.TensorSpec([None], tf.int64))


class TracedFunction:
    """A function of tensors as one of NumPy arrays, and of Arrow's large strings for a `TEXT`.

    It is traced on first use. On one row, its ops one by one would take longer than the network.
    """

    def __init__(self, function: Callable[..., tf.Tensor], *specs: tf.TensorSpec) -> None:
        self._function, self._specs = function, specs

    def __call__(self, *arrays: Any) -> np.ndarray:
        tensors = (
            _to_buffers(array) if spec is TEXT else tf.constant(array, spec.dtype)
            for array, spec in zip(arrays, self._specs, strict=True)
        )
        return self._graph(*tensors).numpy()

    @cached_property
    def _graph(self) -> Any:
        def run(*tensors: Any) -> tf.Tensor:
            return self._function(
                *(_from_buffers(*x) if isinstance(x, tuple) else x for x in tensors)
            )

        specs = (_BUFFERS if spec is TEXT else spec for spec in self._specs)
        return tf.function(run, autograph=False).get_concrete_function(*specs)


def _to_buffers(text: pa.Array) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the data buffer and the offsets: Python's strings would be slower."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return tf.constant([data.to_pybytes()]), tf.constant(bounds)


def _from_buffers(data: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(data, bounds[:-1], bounds[1:] - bounds[:-1])
