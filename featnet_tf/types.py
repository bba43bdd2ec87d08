"""Type aliases. They are evaluated lazily, so the layers can use them without TensorFlow."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import keras
    import numpy as np
    import pandas as pd
    import tensorflow as tf


@runtime_checkable
class ArrowStream(Protocol):
    """A table that implements the Arrow PyCapsule interface, such as a Polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type PathLike = str | os.PathLike[str]
type Tensor = tf.Tensor
type SymbolicTensor = keras.KerasTensor
type TensorFunction = Callable[[Tensor], Tensor]
type Table = pd.DataFrame | Mapping[str, object] | ArrowStream
type ArrayLike = np.ndarray | pd.Series | Sequence[object]
type EncodedInputs = Mapping[str, Tensor]
type TensorBatch = tuple[EncodedInputs, Tensor, Tensor]  # x, y, sample_weight
type Callbacks = Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None
type Logs = dict[str, float]
type Config = dict[str, Any]  # JSON values
