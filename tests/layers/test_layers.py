"""Each layer against its paper's formulas, written literally in NumPy."""

import itertools
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

from featnet_tf import layers
from featnet_tf.layers import FourierFilter, SoftThresholdSubset


def literal_subsets(x, strengths, thresholds):
    weights = np.maximum(strengths - 1 / (1 + np.exp(-thresholds)), 0)
    return (weights / weights.sum(axis=1, keepdims=True))[:, :, None] * x[:, None]


def literal_filter(x, real, imag, kernel1, bias1, kernel2, bias2, gamma, beta):
    heads = [
        x + np.fft.irfft(w * np.fft.rfft(x), x.shape[-1])
        for w in np.moveaxis(real + 1j * imag, -3, 0)
    ]
    hidden = np.maximum(np.concatenate(heads, axis=-1) @ kernel1 + bias1, 0)
    out = np.maximum(hidden @ kernel2 + bias2, 0)
    mean, variance = out.mean((-2, -1), keepdims=True), out.var((-2, -1), keepdims=True)
    return (out - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def literal_pairs(x):
    return sum(x[:, i] * x[:, j] for i, j in itertools.combinations(range(x.shape[1]), 2))


def literal_compressed(x, *kernels):
    maps = [x]
    for kernel in kernels:
        kernel = kernel.reshape(maps[-1].shape[1], x.shape[1], -1)
        maps.append(np.einsum("ijh,bid,bjd->bhd", kernel, maps[-1], x))
    return np.concatenate(maps[1:], axis=1).sum(axis=2)


def literal_attention(x, query, key, value, residual):
    heads = []
    for own in (slice(0, 3), slice(3, 6)):
        scores = np.exp(np.einsum("bmu,bnu->bmn", x @ query[:, own], x @ key[:, own]))
        heads.append(scores / scores.sum(axis=2, keepdims=True) @ (x @ value[:, own]))
    return np.maximum(np.concatenate(heads, axis=2) + x @ residual, 0)


def literal_crosses(x0, kernel1, bias1, kernel2, bias2):
    x1 = x0 * (x0 @ kernel1 + bias1) + x0
    return x0 * (x1 @ kernel2 + bias2) + x1


def literal_low_rank_crosses(x0, down1, up1, bias1, down2, up2, bias2):
    return literal_crosses(x0, down1 @ up1, bias1, down2 @ up2, bias2)


def gradients(layer, x, cotangent):
    """Return the gradients for the input and each weight, on the backend in use."""

    def total(x, weights):
        return ops.sum(layer.stateless_call(weights, state, x)[0] * cotangent.astype("float32"))

    x, weights = ops.convert_to_tensor(x, "float32"), [w.value for w in layer.trainable_weights]
    state = [weight.value for weight in layer.non_trainable_weights]
    if keras.backend.backend() == "jax":
        import jax

        for_x, for_weights = jax.jit(jax.grad(total, (0, 1)))(x, weights)
    else:
        import tensorflow as tf

        weights = [tf.identity(weight) for weight in weights]
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            value = total(x, weights)
        for_x, for_weights = tape.gradient(value, [x, weights])
    return [np.asarray(gradient) for gradient in (for_x, *for_weights)]


def numeric_gradient(function, array):
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        original, values = array[index], []
        for step in (1e-6, -1e-6):
            array[index] = original + step
            values.append(function())
        array[index] = original
        gradient[index] = (values[0] - values[1]) / 2e-6
    return gradient


def assert_matches_literal(layer, literal, x, weights):
    layer.set_weights(weights)
    expected = literal(x, *weights)
    cotangent = np.random.default_rng(1).normal(size=expected.shape)
    expected_gradients = [
        numeric_gradient(lambda: (literal(x, *weights) * cotangent).sum(), array)
        for array in (x, *weights)
    ]
    actual = [np.asarray(layer(x)), *gradients(layer, x, cotangent)]
    for actual_value, expected_value in zip(actual, [expected, *expected_gradients], strict=True):
        np.testing.assert_allclose(
            actual_value, expected_value, rtol=0, atol=1e-5 * np.abs(expected_value).max()
        )


@pytest.mark.parametrize(
    ("shape", "heads"), [((3, 2, 4, 8), 3), ((3, 2, 3, 7), 3), ((3, 4, 6), 2), ((1, 1, 3, 5), 1)]
)
def test_filter_matches_the_literal_fft(shape, heads):
    rng, layer = np.random.default_rng(0), FourierFilter(heads)
    layer.build(shape)
    weights = [rng.normal(0.1, 0.5, weight.shape) for weight in layer.weights]
    assert_matches_literal(layer, literal_filter, rng.normal(size=shape), weights)


def test_subsets_match_the_literal_formula():
    rng, layer = np.random.default_rng(0), SoftThresholdSubset(3)
    layer.build((4, 6, 5))
    weights = [rng.uniform(0.2, 1, (3, 6)), rng.uniform(-4, 1, (3, 6))]
    assert_matches_literal(layer, literal_subsets, rng.normal(size=(4, 6, 5)), weights)
    assert (np.asarray(layer.subset_weights()) == 0).any()


@pytest.mark.parametrize(
    ("layer", "literal", "shape"),
    [
        (layers.PairwiseProducts(), literal_pairs, (3, 4, 5)),
        (layers.CompressedInteraction([3, 2]), literal_compressed, (3, 4, 5)),
        (layers.FieldAttention(2, 3), literal_attention, (3, 4, 5)),
        (layers.CrossNetwork(2), literal_crosses, (3, 6)),
        (layers.CrossNetwork(2, rank=3), literal_crosses, (3, 6)),
        (layers.CrossNetwork(2, rank=2), literal_low_rank_crosses, (3, 6)),
    ],
)
def test_interaction_layers_match_their_equations(layer, literal, shape):
    rng, layer = np.random.default_rng(0), type(layer).from_config(layer.get_config())
    x = rng.normal(size=shape)
    layer(x)
    weights = [rng.normal(0, 0.5, weight.shape) for weight in layer.weights]
    assert_matches_literal(layer, literal, x, weights)


def create_layer_model(dtype=None):
    inputs = keras.Input((4, 6))
    x = SoftThresholdSubset(3, (0.3, 0.9), (-3, 0), seed=1, dtype=dtype, name="subsets")(inputs)
    x = FourierFilter(2, seed=2, dtype=dtype)(x)
    return keras.Model(inputs, x)


X = np.random.default_rng(0).normal(size=(16, 4, 6)).astype("float32")


def test_a_fully_pruned_subset_stays_finite():
    model = create_layer_model()
    subsets = model.get_layer("subsets")
    strengths, thresholds = subsets.get_weights()
    thresholds[0] = 30
    subsets.set_weights([strengths, thresholds])
    assert not np.asarray(subsets(X))[:, 0].any()
    assert np.isfinite(model(X)).all()
    assert all(np.isfinite(g).all() for g in gradients(model, X, np.ones((16, 3, 4, 6))))


@pytest.mark.parametrize("threshold_range", [(-4, 1), (0, 4), (5, 9)])
@pytest.mark.parametrize("subsets", [1, 3])
def test_every_field_starts_in_a_subset(subsets, threshold_range):
    layer = SoftThresholdSubset(subsets, (0, 0.9), threshold_range, seed=0)
    layer.build((None, 300, 4))
    assert (np.asarray(layer.subset_weights()).max(axis=0) > 0).all()


def test_initial_values_span_their_ranges():
    layer = SoftThresholdSubset(8, (0.4, 0.8), (-3, 1), seed=0)
    layer.build((None, 200, 4))
    ends = [(weight.min(), weight.max()) for weight in layer.get_weights()]
    np.testing.assert_allclose(ends, [(0.4, 0.8), (-3, 1)], atol=0.02)


def test_under_a_penalty_the_thresholds_warm_up_and_a_pruned_weight_can_return():
    plain, penalized = (SoftThresholdSubset(3, seed=0, penalty=cost) for cost in (0, 0.1))
    plain(X), penalized(X)
    assert np.asarray(penalized.subset_weights()).all()
    penalized.steps.assign(800.0)
    np.testing.assert_allclose(penalized.subset_weights(), plain.subset_weights(), atol=1e-6)
    is_pruned = np.asarray(plain.subset_weights()) == 0
    cotangent = np.random.default_rng(0).normal(size=(16, 3, 4, 6))
    assert is_pruned.any() and not gradients(plain, X, cotangent)[1][is_pruned].any()
    assert gradients(penalized, X, cotangent)[1][is_pruned].all()


@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(dtype):
    output = create_layer_model(dtype)(X)
    assert keras.backend.standardize_dtype(output.dtype) == dtype.removeprefix("mixed_")
    np.testing.assert_allclose(ops.cast(output, "float32"), create_layer_model()(X), atol=0.15)


def test_a_users_own_model_trains_under_xla_and_reloads(tmp_path):
    model = create_layer_model()
    before = model.get_weights()
    model.compile("adam", "mse", jit_compile=True)
    model.fit(X, np.ones((16, 3, 4, 6)), verbose=0)
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    model.save(tmp_path / "own.keras")
    loaded = keras.models.load_model(tmp_path / "own.keras")
    np.testing.assert_array_equal(loaded(X), model(X))
    assert loaded.get_layer("subsets").threshold_range == (-3, 0)


def test_asking_for_xla_changes_no_gradient():
    """TensorFlow 2.20 miscompiles these sizes on a CPU."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(256, 4, 16, 4)), rng.normal(size=(256, 8))
    block = FourierFilter(2, seed=0)
    head = keras.layers.Dense(8, kernel_initializer=keras.initializers.GlorotUniform(0))
    model = keras.Sequential([keras.Input(x.shape[1:]), block, keras.layers.Flatten(), head])
    block.bias2.assign(rng.normal(size=4))
    start, ends = model.get_weights(), []
    for jit_compile in (False, True):
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=jit_compile)
        model.train_on_batch(x, y)
        ends.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    np.testing.assert_allclose(*ends, atol=1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SoftThresholdSubset(0), "subsets"),
        (lambda: SoftThresholdSubset(2, weight_range=(0.5, 2)), "weight_range"),
        (lambda: SoftThresholdSubset(2, threshold_range=(1, -1)), "threshold_range"),
        (lambda: FourierFilter(2.5), "heads"),
        (lambda: FourierFilter(2)(X[0]), "ndim"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="this is the run that it starts")
@pytest.mark.slow
def test_this_file_passes_on_jax_without_tensorflow():
    script = (
        "import sys, pytest; sys.modules['tensorflow'] = None; "
        f"sys.exit(pytest.main(['-n0', '--noconftest', '-p', 'no:cacheprovider', {__file__!r}]))"
    )
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
