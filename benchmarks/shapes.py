"""What the benchmarks share: synthetic tables, yardsticks, and the filter with literal FFTs."""

from unittest import mock

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import ops
from timing import seconds

import featnet_tf as fn
from featnet_tf.columns import Category


class LiteralFilter(fn.layers.FourierFilter):
    """The same block on `[B, K, M, D]`, with an FFT of every row."""

    def call(self, inputs):
        x = ops.expand_dims(inputs, 2)  # [B, K, 1, M, D]
        real, imag = ops.rfft(x)
        spectrum = (
            real * self.filter_real - imag * self.filter_imag,
            real * self.filter_imag + imag * self.filter_real,
        )
        heads = x + ops.irfft(spectrum, inputs.shape[-1])  # [B, K, F, M, D]
        x = ops.reshape(ops.swapaxes(heads, 2, 3), (-1, self.kernel1.shape[0]))
        x = ops.relu(ops.relu(x @ self.kernel1 + self.bias1) @ self.kernel2 + self.bias2)
        x = ops.reshape(x, (-1, *inputs.shape[1:]))
        return ops.layer_normalization(x, self.gamma, self.beta, axis=[-2, -1], epsilon=1e-5)


def make_table(rows, categories, numbers, ids):
    rng = np.random.default_rng(0)
    columns = {
        f"c{index}_id": (ids / categories * rng.random(rows) ** 3).astype(np.int64)
        for index in range(categories)
    } | {f"n{index}": rng.lognormal(size=rows).round(3) for index in range(numbers)}
    return pd.DataFrame(columns | {"click": rng.integers(2, size=rows)})


def literal_featnet(schema, **settings):
    with mock.patch("featnet_tf.models.featnet.FourierFilter", LiteralFilter):
        return fn.FeatNet(schema, **settings)


def id_table(ids, labels):
    return pd.DataFrame(ids.astype(np.int64)).add_prefix("c").assign(click=labels)


def id_schema(fields, ids):
    """The schema of an `id_table` so long that every id occurs."""
    keys = tuple(map(str, range(ids // fields)))
    columns = tuple(Category(name=f"c{index}", vocabulary=keys) for index in range(fields))
    return fn.Schema("click", columns, rows=1_000_000, positive_rate=0.5)


def stop_at_once(model):
    return keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: setattr(model, "stop_training", True)
    )


def product_operations(model):
    """Count the operations that one more row adds to the forward pass's matrix products."""

    def count(rows):
        specs = model.encoder.get_encoded_specs().items()
        inputs = {key: tf.TensorSpec([rows, *spec.shape[1:]], spec.dtype) for key, spec in specs}
        graph = tf.function(model, autograph=False).get_concrete_function(inputs).graph
        products = [op for op in graph.get_operations() if "MatMul" in op.type]
        return sum(
            2 * op.outputs[0].shape.num_elements() * op.inputs[0].shape[-1] for op in products
        )

    return count(3) - count(2)


def large_product_rate(size=3000):
    """Operations a second in one large matrix product. Which library is faster varies by CPU."""
    array = np.ones((size, size), np.float32)
    squares = [array, tf.constant(array)] * 4
    return 2 * size**3 / min(seconds(lambda x=x: x @ x) for x in squares)


def mlp_rates(model, batch_size):
    """Rows a second of a FeatNet's prediction MLP alone, in stock Keras, on ready tensors."""
    layers, width = [], model.get_layer("mlp_0").kernel.shape[0]
    for units in model.settings["hidden_units"]:
        layers += [keras.layers.Dense(units, use_bias=False), keras.layers.BatchNormalization()]
        layers += [keras.layers.ReLU(), keras.layers.Dropout(model.settings["dropout"])]
    mlp = keras.Sequential([keras.Input((width,)), *layers, keras.layers.Dense(1, "sigmoid")])
    mlp.compile("adam", "binary_crossentropy")
    x, y = tf.random.normal((batch_size, width)), tf.zeros((batch_size, 1))
    steps = max(60_000 // width, 3)
    rows = tf.data.Dataset.from_tensors((x, y)).repeat(steps)
    calls = (lambda: mlp.fit(rows, verbose=0, shuffle=False), lambda: mlp.predict(rows, verbose=0))
    return [steps * batch_size / min(seconds(call) for _ in range(2)) for call in calls]
