"""Every access to a private Keras or TensorFlow attribute, and every version check."""

import contextlib
import zipfile
from collections.abc import Iterator

import keras

from featnet_tf.types import Tensor


def is_xla_reliable() -> bool:
    """Return False under TensorFlow 2.20 on a CPU, where XLA miscompiles some gradients.

    It reads past the end of a broadcast bias if the sizes are powers of two, without an error.
    """
    if keras.backend.backend() != "tensorflow":
        return True
    import tensorflow as tf  # the layers also run without it

    return has_accelerator() or not tf.__version__.startswith("2.20.")


def has_accelerator() -> bool:
    """Return whether TensorFlow can use any device besides the CPU."""
    import tensorflow as tf

    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


def is_op_determinism_enabled() -> bool:
    """Return whether `enable_op_determinism` was called. TensorFlow has no public getter."""
    from tensorflow.python.framework import config

    return bool(config.is_op_determinism_enabled())


@contextlib.contextmanager
def unregister_custom_gradients() -> Iterator[None]:
    """Remove the gradients that `tf.custom_gradient` registers while a function is traced.

    The registry is global, and each entry keeps its graph and the model's variables alive.
    """
    from tensorflow.python.framework import ops

    registry = ops._gradient_registry._registry
    previous_names = set(registry)
    try:
        yield
    finally:
        for name in registry.keys() - previous_names:
            if name.startswith("CustomGradient-"):
                del registry[name]


@contextlib.contextmanager
def use_dtype_policy(name: str) -> Iterator[None]:
    """Set the global dtype policy while layers are built."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def is_overridden(model: keras.Model, *method_names: str) -> bool:
    """Return whether code outside Keras and this package defines any of these methods."""
    modules = (getattr(getattr(model, name), "__module__", None) or "" for name in method_names)
    return any(module.partition(".")[0] not in ("keras", "featnet_tf") for module in modules)


def get_adam_moments(adam: keras.optimizers.Adam, variable: keras.Variable) -> list[Tensor]:
    """Return the backend variables of the first and second moments of `variable`."""
    index = adam._get_variable_index(variable)
    return [adam._momentums[index].value, adam._velocities[index].value]


def compute_data_loss(model: keras.Model, y: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
    """Return the compiled loss without the regularizers, which `compute_loss` would add."""
    return model._compile_loss(y, y_pred, weights)


def get_resume_epoch(model: keras.Model) -> int | None:
    """Return the epoch that the `BackupAndRestore` callback resumes at, if any."""
    return getattr(model, "_initial_epoch", None)


def get_weights_archive(store: object) -> zipfile.ZipFile | None:
    """Return the `.keras` archive of a weight store, if Keras reads the weights directly from it.

    Keras falls back to that, unchecked, after any error in extracting them, including a bad CRC.
    """
    return getattr(store, "archive", None)
