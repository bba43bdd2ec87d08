"""The fast forms of a step give what the reference implementations do."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.inference import frozen_predictor
from featnet_tf.layers.batch_normalization import BatchNormalization
from featnet_tf.layers.contrastive_loss import ContrastiveLoss
from featnet_tf.layers.dropout import Dropout
from featnet_tf.layers.embedding import categorical
from featnet_tf.layers.embedding.categorical import CategoryEmbedding
from featnet_tf.network import defaults
from featnet_tf.training.ema import WeightAverage
from featnet_tf.training.lazy_table import LazyTable
from featnet_tf.training.train_step import can_enable_xla
from featnet_tf.utils.keras_compat import is_xla_reliable
from featnet_tf.utils.thread_limit import ThreadLimitedFunction
from tests.helpers.tables import create_small_model, prune

L2 = 0.002


def run_reference_adam(weight, gradients):
    """Adam with an L2 on the whole table. Returns the last weights, and their moving average."""
    mean = square = average = 0
    for step, gradient in enumerate(gradients, 1):
        total = gradient + 2 * L2 * weight
        mean, square = 0.9 * mean + 0.1 * total, 0.999 * square + 0.001 * total**2
        weight = weight - 1e-3 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
        average += (weight - average) * 9 / (step + 8)
    return weight, average


def draw_gradients(batches, rows):
    """Return a gradient for each id of each batch, and the same summed into the table's shape."""
    noise = np.random.default_rng(0).normal(0.002, 0.005, (*batches.shape, 4))
    sparse = (noise * [0.3, 1, 2, 5]).astype("f")  # Adam's step then differs along a row
    dense = np.zeros((len(batches), rows, 4))
    np.add.at(dense, (np.arange(len(batches))[:, None], batches), sparse)
    return sparse, dense


def train_lazily(batches, gradients, rows):
    layer, adam = CategoryEmbedding([rows], dim=4, l2=L2, seed=0), fn.Adam(epsilon=1e-12)
    start, average = layer.table.numpy(), WeightAverage([layer.table])
    adam.build([layer.table])
    table = LazyTable(layer, adam, average)

    @tf.function(autograph=False)
    def step(ids, gradient):
        table.begin_step(ids, L2)(tf.IndexedSlices(gradient, ids))
        average.update(exclude=[layer.table])
        adam.iterations.assign_add(1)

    for ids, gradient in zip(batches, gradients, strict=True):
        step(ids, gradient)
    table.flush_updates(tf.constant(L2))
    return start, layer.table.numpy(), average.get_average(layer.table).numpy()


def test_rows_in_every_batch_follow_reference_adam_with_repeated_ids():
    batches = np.tile(np.int32([0, 1, 1, 2, 2, 2, 2, 2]), (50, 1))
    sparse, dense = draw_gradients(batches, 3)
    start, weight, average = train_lazily(batches, sparse, 3)
    np.testing.assert_allclose([weight, average], run_reference_adam(start, dense), atol=1e-5)

    variable, adam = keras.Variable(start), fn.Adam(epsilon=1e-12)
    for gradient in dense:
        adam.apply([tf.constant(gradient + 2 * L2 * variable.numpy(), "float32")], [variable])
    np.testing.assert_allclose(variable.numpy(), weight, atol=1e-5)


def test_rows_that_batches_skip_stay_near_reference_adam():
    batches = (200 * np.random.default_rng(0).random((600, 8)) ** 3).astype(np.int32)
    sparse, dense = draw_gradients(batches, 210)
    start, *lazy = train_lazily(batches, sparse, 210)
    for ours, exact in zip(lazy, run_reference_adam(start, dense), strict=True):
        assert np.linalg.norm(ours[20:] - exact[20:]) < 0.08 * np.linalg.norm(exact[20:])
        assert np.abs(ours[200:]).max() < 0.03 * np.abs(start[200:]).max()  # never in a batch


def test_a_thread_limited_function_runs_once_per_call_on_that_argument():
    total = tf.Variable(0.0)
    traced = tf.function(lambda x: total.assign_add(tf.reduce_sum(x["a"])), autograph=False)
    function = ThreadLimitedFunction(traced.get_concrete_function({"a": tf.TensorSpec([None])}))
    results = [float(function({"a": tf.ones(size)})) for size in (1, 2, 4)]
    assert results == [1, 3, 7] and total.numpy() == 7


def test_the_contrastive_loss_is_a_softmax_over_the_first_candidates():
    queries, candidates = np.random.default_rng(0).normal(size=(2, 200, 3)).astype("f")
    own = np.exp((queries * candidates).sum(axis=1))
    expected = -np.log(own / (own + np.exp(queries @ candidates[:128].T).sum(axis=1)))
    actual = ContrastiveLoss()(queries, candidates, training=True)
    np.testing.assert_allclose(actual[:, 0], expected, rtol=1e-4)


@pytest.mark.slow
def test_a_long_fit_uses_xla_and_lazy_tables_match_dense_ones(clicks, monkeypatch):
    # Every batch reads every row of the tables, so a lazy update skips no step.
    monkeypatch.setattr(categorical, "_UNKNOWN_RATE", 0.3)
    rows = clicks[["device", "click"]].assign(tags=[["a", "b"], ["c"], []] * 1000)
    rows["click"] = rows.index % 3 == 0
    schema = fn.Schema.infer(rows, "click")

    def fit_and_predict():
        model = create_small_model(schema, l2=L2)
        model.fit(rows, epochs=1, batch_size=300, verbose=0)
        return model.predict(rows), model.step_cache.config

    monkeypatch.setattr(defaults, "get_compile_threshold", lambda *_: 1000)
    dense, config = fit_and_predict()
    assert config.use_xla == is_xla_reliable() and not config.lazy_inputs
    monkeypatch.setattr(defaults, "is_large_table", lambda *_: True)
    lazy, config = fit_and_predict()
    assert config.use_xla == is_xla_reliable() and config.lazy_inputs == ("category_0", "list_0")
    assert dense.std() > 0.005
    np.testing.assert_allclose(lazy, dense, atol=1e-4)


def test_xla_stays_off_where_the_user_chose_or_brought_code(schema, tmp_path):
    model = create_small_model(schema)
    assert can_enable_xla(model) != tf.__version__.startswith("2.20.")
    for options in ({"jit_compile": False}, {"loss": "mse"}, {"metrics": ["accuracy"]}):
        model = create_small_model(schema)
        model.compile(**options)
        assert not can_enable_xla(model)


@pytest.mark.parametrize(
    ("pruned", "room", "tabulated"),
    [([], 2**25, [[0, 1, 2, 3]]), (["big_id"], 300, [[0, 3]]), ([], 0, [])],
)
def test_a_long_predict_gives_the_scores_of_a_short_one(
    model, table, monkeypatch, pruned, room, tabulated
):
    copy = type(model).from_config(model.get_config())
    copy.set_weights(model.get_weights())
    prune(copy, *pruned)
    expected, made, tabulate = copy.predict(table), [], frozen_predictor._build_precomputed_group
    monkeypatch.setattr(defaults, "get_compile_threshold", lambda *_: 100)
    monkeypatch.setattr(frozen_predictor, "_MAX_PRECOMPUTED_VALUES", room)
    monkeypatch.setattr(
        frozen_predictor, "_build_precomputed_group", lambda *x: made.append(x[1]) or tabulate(*x)
    )
    monkeypatch.setattr(type(copy), "predict_on_batch", lambda *_: pytest.fail("not frozen"))
    np.testing.assert_allclose(copy.predict(table, batch_size=100), expected, atol=1e-5)
    assert made == tabulated


def test_new_row_counts_trace_nothing(model, table, monkeypatch):
    model.predict(table[:2])
    monkeypatch.setattr(tf, "function", lambda *_, **__: pytest.fail("traced again"))
    assert [len(model.predict(table[:rows])) for rows in (1, 7, 300)] == [1, 7, 300]


def test_batch_normalization_equals_keras():
    rng = np.random.default_rng(0)
    x, upstream = (tf.constant(rng.normal(3, 2, (50, 6)), "float32") for _ in range(2))
    weights, results = [rng.normal(1, 0.3, 6) for _ in range(4)], []
    for layer in (BatchNormalization(), keras.layers.BatchNormalization()):
        layer.build(x.shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, layer.gamma.value, layer.beta.value], upstream)
        results.append([y, *gradients, *layer.get_weights(), layer(x)])
    for ours, stock in zip(*results, strict=True):
        np.testing.assert_allclose(ours, stock, rtol=1e-4, atol=1e-4)


def test_dropout_drops_independently_at_its_rate():
    layer, ones = Dropout(0.2, seed=0), np.ones((4000, 64), "f")
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    assert set(np.unique(first)) == {0, 1.25} and (layer(ones) == ones).numpy().all()
    np.testing.assert_allclose((first == 0).mean(axis=0), 0.2, atol=0.03)
    correlations = np.corrcoef(np.hstack([first, second]).T)[np.triu_indices(128, 1)]
    assert np.abs(correlations).max() < 0.08


def test_a_strong_l2_warms_up_and_a_weak_one_does_not():
    strong = [float(defaults.compute_l2_warmup(0.4, step, 50_000)) for step in (0, 100, 200, 9000)]
    assert strong == pytest.approx([0.002, 0.1, 0.4, 0.4])
    assert float(defaults.compute_l2_warmup(0.001, 0, 50_000)) == pytest.approx(0.001)
    assert float(defaults.compute_l2_warmup(0.4, 30, 600)) == pytest.approx(0.4)


def test_a_pure_interaction_is_learned_among_noise_columns():
    train = fn.synthetic_clicks(50_000, noise_columns=20, seed=109)
    model = fn.FeatNet(fn.Schema.infer(train, "click"), seed=3)
    model.fit(train, epochs=1, steps_per_epoch=500, verbose=0)
    spreads = {name: model.embeddings(name).std().mean() for name in ("hour", "noise_0")}
    assert spreads["hour"] > 3 * spreads["noise_0"]


def test_a_model_too_large_for_the_machine_is_refused_before_it_is_made(schema):
    with pytest.raises(ValueError, match=r"ids of width 10000000000: .* GiB.*`max_vocabulary`"):
        fn.FeatNet(schema, embedding_dim=10**10)
